// A lock for sections of a few instructions.
#pragma once

#include "base/lock_order.h"
#include <atomic>

namespace gpumem {

/// Costs one atomic exchange, half of what a mutex does. Never hold it across a driver call.
class UnrankedSpinLock {
public:
    void lock() noexcept {
        if (locked_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
            lock_contended();
        }
    }
    void unlock() noexcept { locked_.store(false, std::memory_order_release); }

private:
    void lock_contended() noexcept;

    std::atomic<bool> locked_{false};
};

template <LockRank Rank>
using SpinLock = Ranked<UnrankedSpinLock, Rank>;

/// The lock of an arena, which also vouches for the handles that lead to that arena.
using ArenaLock = SpinLock<LockRank::arena>;

} // namespace gpumem
