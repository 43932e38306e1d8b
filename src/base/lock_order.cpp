#include "base/lock_order.h"

#include <array>
#include <cstdio>
#include <cstdlib>

namespace gpumem {

namespace {

thread_local std::array<uint32_t, static_cast<size_t>(LockRank::leaf) + 1> held_by_rank{};

/// The comments on these ranks say what keeps two such threads from waiting for each other.
bool allows_several(LockRank rank) noexcept {
    return rank == LockRank::arena || rank == LockRank::ordering;
}

} // namespace

void held_locks::check(LockRank rank) noexcept {
    const auto wanted = static_cast<size_t>(rank);
    for (size_t held = wanted + (allows_several(rank) ? 1 : 0); held < held_by_rank.size();
         ++held) {
        if (held_by_rank[held] != 0) {
            static_cast<void>(std::fprintf(
                stderr, "gpumem: lock order: rank %zu is taken under rank %zu\n", wanted, held));
            std::abort();
        }
    }
}

void held_locks::add(LockRank rank) noexcept {
    ++held_by_rank[static_cast<size_t>(rank)];
}

void held_locks::remove(LockRank rank) noexcept {
    --held_by_rank[static_cast<size_t>(rank)];
}

} // namespace gpumem
