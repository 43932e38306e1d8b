// Memory from the driver's plain allocators: managed memory, and the other kinds where the device
// cannot map pages.
#pragma once

#include "pool/backing.h"

namespace gpumem {

/// A slab goes back only whole, and the driver then waits for the device. After a fault it does
/// not go back until the primary context ends.
class SlabBacking final : public Backing {
public:
    SlabBacking(Device &device, MemoryKind kind);
    ~SlabBacking() override;

    Allocation supply(Arena &arena, SizeClass size_class, const Request &request, uint64_t room,
                      PendingWork &heir) override;
    void release_idle(Arena &arena, uint64_t keep_bytes,
                      std::unique_lock<std::mutex> &pool_lock) override;

private:
    struct Slab {
        uint64_t raw;  // as the driver gave it
        uint64_t size; // likewise
    };

    uint64_t allocate_slab(uint64_t size);
    void free_slab(Slab slab) noexcept;
    uint64_t take_idle_slab(Arena &arena);

    Device &device_;
    MemoryKind kind_;
    std::map<uint64_t, Slab> slabs_; // by the start of the span made from each
};

} // namespace gpumem
