// A request that its arena could not serve.
#pragma once

#include "pool/arena_set.h"
#include "pool/locked_arenas.h"
#include "pool/reserved_bytes.h"

namespace gpumem {

/// Held for growing and shrinking a pool, and for moving memory between arenas. A free never takes
/// it.
using PoolMutex = Mutex<LockRank::resources>;

struct RefillRequest {
    Arena &arena;
    const Request &request;
    PendingWork &inherited_work;
    /// Until the pool holds this much, new memory is better than moving idle memory.
    uint64_t budget = 0;
    /// The pool must not grow past this.
    uint64_t limit = 0;
    /// The most that has been live, this request included. Busy memory is left out.
    uint64_t peak = 0;
    /// The most free memory that other streams may keep from this request, outside a shortage.
    uint64_t most_kept = 0;
    /// False for a pool of slabs.
    bool can_move_pages = false;
    /// Whether the arena moves its own free pages, and takes from the others only what it then
    /// lacks, in place of a whole hole.
    bool takes_only_shortfall = false;
    /// Whether the pool grows only because other streams' memory is busy.
    bool grows_for_independence = false;
    /// Whether the block may bring another stream's work with it.
    bool in_shortage = false;
    /// Whether the caller will wait for the device and ask again, if this request gets nothing.
    bool may_wait_for_device = false;

    /// No stream has a use for more than was ever live in the whole pool, and a few partial pages.
    uint64_t most_useful() const noexcept { return peak + std::max(peak / 64, 4 * page_sizes[0]); }

    /// How much the arena gets. Small blocks come in chunks that double up to a page, so a stream
    /// with one tiny block holds little, and one with many seldom asks. A chunk holds a whole
    /// number of such blocks, since its rest could serve no other stream that has the same sizes.
    uint64_t chunk_size() const noexcept {
        if (!request.is_small()) {
            return request.block_size();
        }
        // A stream that keeps its memory has none to spare, so a whole page would pass between its
        // small and its large blocks at every turn.
        const uint64_t largest = page_sizes[0] / (arena.standing.lending.keeps() ? 8 : 1);
        const uint64_t most = std::clamp(arena.owned_bytes(), 64 * kibibyte, largest);
        return std::max(request.padded_size(), most - most % request.block_size());
    }
};

} // namespace gpumem
