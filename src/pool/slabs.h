// Memory from the driver's plain allocators: managed memory, and the other kinds where pages cannot
// be mapped.
#pragma once

#include "pool/memory_kind.h"
#include "pool/refill_request.h"

#include <optional>

namespace gpumem {

/// A slab goes back only whole, and the driver then waits for the device. After a fault it does
/// not go back until the primary context ends. The pool's mutex must be held.
class Slabs {
public:
    Slabs(Device &device, MemoryKind kind, ArenaSet &arenas, ReservedBytes &reserved_bytes,
          bool is_announced) noexcept
        : device_(device), kind_(kind), is_announced_(is_announced), arenas_(arenas),
          reserved_bytes_(reserved_bytes) {}
    Slabs(const Slabs &) = delete;
    Slabs &operator=(const Slabs &) = delete;
    ~Slabs();

    /// Allocates from an idle slab of the asking arena or the spare one, or from a new slab.
    Allocation supply(const RefillRequest &refill);

    /// Waits for the work on the idle slabs of the common and spare arenas and frees them, down to
    /// `keep_bytes` reserved. `pool_lock` is let go of meanwhile.
    void release_idle(uint64_t keep_bytes, std::unique_lock<PoolMutex> &pool_lock);

    /// Adds the addresses of each slab.
    void list(std::vector<Range> &out) const;

private:
    struct Slab {
        Range raw; // as the driver gave it
        Range span() const noexcept { return whole_pages(raw, BlockHeap::granule); }
    };

    std::optional<Slab> allocate_slab(uint64_t size);
    void free_slab(Slab slab) noexcept;
    struct IdleSlab {
        Arena *arena = nullptr;
        HoleSite site{};
    };
    IdleSlab find_idle_slab(Arena &own, uint64_t least_size, uint64_t most_size);
    Allocation reuse_idle_slab(const RefillRequest &refill, uint64_t most_size);
    void wait_and_free(Slab slab, const MarkSet &work) noexcept;

    Device &device_;
    MemoryKind kind_;
    bool is_announced_;
    /// The driver promises only 256 bytes of alignment, though it has always given more.
    bool has_met_odd_start_ = false;
    ArenaSet &arenas_;
    ReservedBytes &reserved_bytes_;
    std::map<uint64_t, Slab> slabs_; // by the start of their spans
};

} // namespace gpumem
