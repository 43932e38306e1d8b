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

void LiveTotals::raise_allowance(Arena &arena) noexcept {
    const std::lock_guard guard(lock_);
    count(arena);
    while (allowed_ > ceiling() && count_next_changed()) {
    }
    raise_peak_if_passed();
    // Only an arena that is posted will be asked for an allowance that it does not use.
    if (arena.totals_link.is_posted()) {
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
    Arena *arena = changed_.take();
    if (arena != nullptr) {
        const std::lock_guard guard(arena->lock());
        arena->totals_link.unmark();
        arena->has_freed.store(true, std::memory_order_relaxed);
        count(*arena);
    }
    return arena != nullptr;
}

void LiveTotals::raise_peak_if_passed() noexcept {
    peak_ = std::max(peak_, allowed_);
    peak_with_outside_ = std::max(peak_with_outside_, allowed_ + outside_);
}

} // namespace gpumem
