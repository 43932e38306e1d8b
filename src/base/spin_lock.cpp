#include "base/spin_lock.h"

#include "base/deadline.h"

namespace gpumem {

void UnrankedSpinLock::lock_contended() noexcept {
    Backoff backoff;
    while (locked_.load(std::memory_order_relaxed) ||
           locked_.exchange(true, std::memory_order_acquire)) {
        backoff.pause();
    }
}

} // namespace gpumem
