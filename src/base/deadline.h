// Waiting by polling: when to give up, and how long to pause.
#pragma once

#include <chrono>
#include <cstdint>

namespace gpumem {

/// Spins, then yields, then sleeps for a small share of the time waited so far.
class Backoff {
public:
    void pause() noexcept;

private:
    uint32_t rounds_ = 0;
};

class Deadline {
public:
    /// GPUMEM_WAIT_FOREVER, or anything too far off for the clock, never passes.
    explicit Deadline(uint64_t timeout_ns) noexcept;
    static Deadline never() noexcept { return Deadline(UINT64_MAX); }

    bool is_never() const noexcept;

    /// Returns once `is_done` holds, which is asked at least once. Throws TIMEOUT otherwise.
    template <typename Predicate>
    void poll_until(Predicate &&is_done) const {
        for (Backoff backoff; !is_done(); backoff.pause()) {
            throw_if_passed();
        }
    }

private:
    void throw_if_passed() const;

    uint64_t timeout_ns_;
    std::chrono::steady_clock::time_point start_;
};

} // namespace gpumem
