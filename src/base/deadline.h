// Waiting by polling: when to give up, and how long to pause.
#pragma once

#include <chrono>
#include <cstdint>
#include <gpumem.h>

namespace gpumem {

/// Spins, then yields, then sleeps for a small share of the time waited so far.
class Backoff {
public:
    void pause(bool may_sleep = true) noexcept;

private:
    uint32_t rounds_ = 0;
};

class Deadline {
public:
    /// GPUMEM_WAIT_FOREVER, or anything too far off for the clock, never passes.
    explicit Deadline(uint64_t timeout_ns) noexcept;
    static Deadline never() noexcept { return Deadline(UINT64_MAX); }

    /// One that the user's wait callback can also end. That runs the user's code, so no lock may be
    /// held, and the caller must be able to fail with its work still running.
    static Deadline interruptible(uint64_t timeout_ns = UINT64_MAX);

    /// Whether it has no timeout.
    bool is_never() const noexcept;
    /// Whether nothing can end the wait early, so that it can be left to the driver.
    bool may_block() const noexcept { return is_never() && answer_ == GPUMEM_WAIT_UNWATCHED; }

    /// Returns once `is_done` holds, which is asked at least once. Throws TIMEOUT or INTERRUPTED
    /// otherwise.
    template <typename Predicate>
    void poll_until(Predicate &&is_done) const {
        for (Backoff backoff; !is_done();) {
            pause_or_throw(backoff);
        }
    }

    /// For a wait that sleeps by itself: for how long it may before it asks again. 0 means that the
    /// time has run out. Throws INTERRUPTED.
    uint64_t time_to_sleep_ns() const;

private:
    void pause_or_throw(Backoff &backoff) const;

    // The wait callback's latest answer, and how long the wait had lasted by then.
    mutable uint32_t answer_ = GPUMEM_WAIT_UNWATCHED;
    mutable uint64_t asked_at_ns_ = 0;

    uint64_t timeout_ns_;
    std::chrono::steady_clock::time_point start_;
};

} // namespace gpumem
