// A pool's live bytes and blocks, and their exact peak, with no counter that all streams share.
#pragma once

#include "pool/arena.h"

namespace gpumem {

/// The room below the peak is dealt out to the arenas as allowances. An arena that outgrows its own
/// takes back what the others have stopped using, and only if that is too little does the peak
/// rise. It visits the arena that last took room from another, which is called watched, and those
/// that have freed something since their last visit. So the cost does not grow with the number of
/// arenas.
class LiveTotals {
public:
    explicit LiveTotals(PostedList<Arena> &changed) noexcept : changed_(changed) {}

    static bool has_outgrown_allowance(const Arena &arena) noexcept {
        return arena.live_bytes() > arena.allowance.load(std::memory_order_relaxed);
    }
    /// No lock may be held.
    void raise_allowance(Arena &arena) noexcept;

    struct Totals {
        uint64_t bytes;
        uint64_t blocks;
        uint64_t peak_bytes;
        uint64_t outside_bytes;
        uint64_t peak_with_outside;
    };
    Totals read() noexcept;
    void reset_peak() noexcept;
    /// Memory that another allocator supplies has a peak of its own with the pool's, since the
    /// pool's growth must follow only what it serves itself.
    void set_outside(uint64_t bytes) noexcept;

private:
    void count(Arena &arena) noexcept;
    bool count_next_changed() noexcept;
    void raise_peak_if_passed() noexcept;
    /// The most that the arenas can have live with neither peak passed.
    uint64_t ceiling() const noexcept { return std::min(peak_, peak_with_outside_ - outside_); }

    PostedList<Arena> &changed_;
    SpinLock<LockRank::live_totals> lock_;
    Arena *watched_ = nullptr;
    uint64_t peak_ = 0;
    uint64_t outside_ = 0;
    uint64_t peak_with_outside_ = 0;
    uint64_t allowed_ = 0; // the sum of the allowances
    uint64_t blocks_ = 0;  // the sum of the counted blocks
};

} // namespace gpumem
