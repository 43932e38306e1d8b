#include "pool/live_totals.h"

namespace gpumem {

LiveTotals::Totals LiveTotals::read() noexcept {
    const std::lock_guard guard(lock_);
    while (count_next_changed()) {
    }
    raise_peak_if_passed();
    return {allowed_, blocks_, peak_, outside_, peak_with_outside_};
}

void LiveTotals::reset_peak() noexcept {
    const std::lock_guard guard(lock_);
    while (count_next_changed()) {
    }
    peak_ = allowed_;
    peak_with_outside_ = allowed_ + outside_;
}

void LiveTotals::set_outside(uint64_t bytes) noexcept {
    const std::lock_guard guard(lock_);
    while (count_next_changed()) {
    }
    outside_ = bytes;
    raise_peak_if_passed();
}

[[gnu::flatten]] void LiveTotals::raise_allowance(Arena &arena) noexcept {
    const std::lock_guard guard(lock_);
    count(arena);
    const bool needs_room = allowed_ > ceiling();
    while (allowed_ > ceiling() && count_next_changed()) {
    }
    // Streams that take turns at the peak pass the same room on, each from the one before. Looking
    // there first saves posting that arena and fetching it, which cost an atomic operation each.
    if (needs_room && allowed_ <= ceiling()) {
        watched_ = &arena;
        arena.is_watched.store(true, std::memory_order_relaxed);
    }
    raise_peak_if_passed();
    // Only an arena that is posted or watched will be asked for an allowance that it does not use.
    if (arena.totals_link.is_posted() || watched_ == &arena) {
        const uint64_t share = (ceiling() - allowed_) / 2;
        allowed_ += share;
        arena.allowance.store(arena.allowance.load(std::memory_order_relaxed) + share,
                              std::memory_order_relaxed);
    }
}

/// Makes the arena's allowance what it has live.
void LiveTotals::count(Arena &arena) noexcept {
    const bool is_paused = arena.is_paused();
    const uint64_t bytes = is_paused ? 0 : arena.live_bytes();
    allowed_ += bytes - arena.allowance.load(std::memory_order_relaxed);
    arena.allowance.store(bytes, std::memory_order_relaxed);
    const uint64_t blocks = is_paused ? 0 : arena.live_blocks();
    blocks_ += blocks - std::exchange(arena.counted_blocks, blocks);
}

bool LiveTotals::count_next_changed() noexcept {
    const bool is_watched = watched_ != nullptr;
    Arena *arena = is_watched ? std::exchange(watched_, nullptr) : changed_.take();
    if (arena != nullptr) {
        const std::lock_guard guard(arena->lock());
        if (is_watched) {
            arena->is_watched.store(false, std::memory_order_relaxed);
        } else {
            arena->totals_link.unmark();
        }
        arena->was_active.store(true, std::memory_order_relaxed);
        count(*arena);
    }
    return arena != nullptr;
}

void LiveTotals::raise_peak_if_passed() noexcept {
    peak_ = std::max(peak_, allowed_);
    peak_with_outside_ = std::max(peak_with_outside_, allowed_ + outside_);
}

} // namespace gpumem
