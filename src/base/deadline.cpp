#include "base/deadline.h"

#include "base/error.h"

#include <algorithm>
#include <thread>

namespace gpumem {
namespace {

constexpr uint32_t spin_rounds = 64;
constexpr uint32_t yield_rounds = 192;
constexpr uint32_t longest_sleep_us = 500;

void relax_processor() noexcept {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

} // namespace

void Backoff::pause() noexcept {
    if (rounds_ < spin_rounds) {
        relax_processor();
    } else if (rounds_ < yield_rounds) {
        std::this_thread::yield();
    } else {
        // Sleeping lets a lock's holder run even if its priority is lower than ours.
        std::this_thread::sleep_for(std::chrono::microseconds(rounds_ - yield_rounds + 1));
    }
    rounds_ = std::min(rounds_ + 1, yield_rounds + longest_sleep_us);
}

Deadline::Deadline(uint64_t timeout_ns) noexcept : timeout_ns_(timeout_ns) {
    if (!is_never()) {
        start_ = std::chrono::steady_clock::now();
    }
}

bool Deadline::is_never() const noexcept {
    return timeout_ns_ > uint64_t{INT64_MAX};
}

void Deadline::throw_if_passed() const {
    if (!is_never() &&
        std::chrono::steady_clock::now() - start_ >= std::chrono::nanoseconds(timeout_ns_)) {
        fail(GPUMEM_ERROR_TIMEOUT, "timed out: the work had not ended after ", timeout_ns_, " ns");
    }
}

} // namespace gpumem
