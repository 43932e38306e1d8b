#include "base/deadline.h"

#include "base/error.h"
#include "base/wait_callback.h"

#include <algorithm>
#include <thread>

namespace gpumem {
namespace {

constexpr uint32_t spin_rounds = 64;
constexpr uint32_t yield_rounds = 192;
constexpr uint32_t longest_sleep_us = 500;
constexpr uint64_t ns_between_questions = 20'000'000;

void relax_processor() noexcept {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

} // namespace

void Backoff::pause(bool may_sleep) noexcept {
    if (rounds_ < spin_rounds) {
        relax_processor();
    } else if (rounds_ < yield_rounds || !may_sleep) {
        std::this_thread::yield();
    } else {
        // Sleeping lets a lock's holder run even if its priority is lower than ours.
        std::this_thread::sleep_for(std::chrono::microseconds(rounds_ - yield_rounds + 1));
    }
    rounds_ = std::min(rounds_ + 1, may_sleep ? yield_rounds + longest_sleep_us : yield_rounds - 1);
}

Deadline::Deadline(uint64_t timeout_ns) noexcept : timeout_ns_(timeout_ns) {
    if (!is_never()) {
        start_ = std::chrono::steady_clock::now();
    }
}

Deadline Deadline::interruptible(uint64_t timeout_ns) {
    Deadline deadline(timeout_ns);
    deadline.answer_ = wait_callback::ask(0);
    if (!deadline.may_block()) {
        deadline.start_ = std::chrono::steady_clock::now();
    }
    return deadline;
}

bool Deadline::is_never() const noexcept {
    return timeout_ns_ > uint64_t{INT64_MAX};
}

uint64_t Deadline::time_to_sleep_ns() const {
    if (may_block()) {
        return UINT64_MAX;
    }
    const uint64_t waited_ns =
        std::chrono::nanoseconds(std::chrono::steady_clock::now() - start_).count();
    if (answer_ != GPUMEM_WAIT_UNWATCHED && answer_ != GPUMEM_WAIT_INTERRUPT &&
        waited_ns - asked_at_ns_ >= ns_between_questions) {
        asked_at_ns_ = waited_ns;
        answer_ = wait_callback::ask(waited_ns);
    }
    if (answer_ == GPUMEM_WAIT_INTERRUPT) {
        throw Error::literal(GPUMEM_ERROR_INTERRUPTED,
                             "the wait was interrupted; the work goes on");
    }
    const uint64_t left_ns = timeout_ns_ - std::min(timeout_ns_, waited_ns);
    return answer_ == GPUMEM_WAIT_UNWATCHED ? left_ns : std::min(left_ns, ns_between_questions);
}

void Deadline::pause_or_throw(Backoff &backoff) const {
    if (may_block()) {
        backoff.pause();
        return;
    }
    if (time_to_sleep_ns() == 0) {
        fail(GPUMEM_ERROR_TIMEOUT, "timed out: the work had not ended after ", timeout_ns_, " ns");
    }
    // Without a timeout this stands in for the driver's own wait, which spins. A sleep would show
    // in a short one.
    backoff.pause(!is_never() || asked_at_ns_ != 0);
}

} // namespace gpumem
