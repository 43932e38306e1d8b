#include "pool/slab_backing.h"

#include "driver/device_query.h"

namespace gpumem {
namespace {

constexpr uint64_t slab_granule = 2 * mebibyte;
/// Large blocks below this size share a slab.
constexpr uint64_t shared_slab = 16 * mebibyte;

} // namespace

SlabBacking::SlabBacking(Device &device, MemoryKind kind) : device_(device), kind_(kind) {
    const Driver &driver = device.driver();
    if (kind == MemoryKind::managed &&
        (driver.cuMemAllocManaged == nullptr ||
         device_attribute_or(driver, device.raw(), CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 0) == 0)) {
        fail(GPUMEM_ERROR_UNSUPPORTED, "device ", device.ordinal(),
             " or its driver has no managed memory (cuMemAllocManaged)");
    }
}

SlabBacking::~SlabBacking() {
    for (const auto &entry : slabs_) {
        free_slab(entry.second);
    }
}

Allocation SlabBacking::supply(Arena &arena, SizeClass size_class, const Request &request,
                               uint64_t room, PendingWork &heir) {
    const uint64_t needed = align_up(request.padded_size(), slab_granule);
    Slab slab{0, size_class == SizeClass::large ? std::max(needed, shared_slab) : needed};
    if (slab.size <= room) {
        slab.raw = allocate_slab(slab.size);
    }
    if (slab.raw == 0 && needed < slab.size && needed <= room) {
        slab = {allocate_slab(needed), needed};
    }
    if (slab.raw == 0) {
        return {};
    }

    const Range span = whole_pages({slab.raw, slab.raw + slab.size}, BlockHeap::granule);
    std::unique_lock guard(arena.lock());
    BlockHeap &heap = arena.heap(size_class);
    Block *hole = nullptr;
    try {
        slabs_.emplace(span.begin, slab);
        hole = heap.add_span(span, BlockHeap::Joins::never);
    } catch (...) {
        guard.unlock();
        slabs_.erase(span.begin);
        free_slab(slab);
        throw;
    }
    Block *block = heap.allocate_in(hole, request.block_size(), request.alignment);
    return block == nullptr ? Allocation() : arena.hand_out(size_class, block, request, heir);
}

void SlabBacking::release_idle(Arena &arena, uint64_t keep_bytes,
                               std::unique_lock<std::mutex> &pool_lock) {
    while (reserved_bytes() > keep_bytes && !device_.is_dead()) {
        const uint64_t start = take_idle_slab(arena);
        if (start == 0) {
            return;
        }
        const Slab slab = slabs_.extract(start).mapped();
        pool_lock.unlock();
        free_slab(slab);
        pool_lock.lock();
    }
}

/// Returns the start of the span that it took out of the arena, or 0.
uint64_t SlabBacking::take_idle_slab(Arena &arena) {
    const std::lock_guard guard(arena.lock());
    for (const SizeClass size_class : size_classes) {
        Block *idle = nullptr;
        arena.heap(size_class).for_each_hole(slab_granule - BlockHeap::granule, [&](Block *hole) {
            if (hole->fills_its_span() && arena.pending().is_known_done(hole->range())) {
                idle = hole;
            }
        });
        if (idle != nullptr) {
            const Range span = idle->range();
            arena.remove_idle(size_class, idle, span);
            return span.begin;
        }
    }
    return 0;
}

/// Returns 0 if the driver is out of memory.
uint64_t SlabBacking::allocate_slab(uint64_t size) {
    const DeviceScope scope(device_);
    const Driver &driver = device_.driver();
    CUdeviceptr address = 0;
    CUresult result = CUDA_SUCCESS;
    const char *action = "cuMemAlloc";
    if (kind_ == MemoryKind::device) {
        result = driver.cuMemAlloc(&address, size);
    } else if (kind_ == MemoryKind::managed) {
        action = "cuMemAllocManaged";
        result = driver.cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL);
    } else {
        action = "cuMemHostAlloc";
        void *pointer = nullptr;
        result = driver.cuMemHostAlloc(&pointer, size,
                                       CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
        address = to_address(pointer);
    }
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        return 0;
    }
    device_.check(result, action);
    note_reserved(size);
    return address;
}

void SlabBacking::free_slab(Slab slab) noexcept {
    const bool pinned = kind_ == MemoryKind::pinned;
    device_.release(pinned ? "cuMemFreeHost" : "cuMemFree", [&](const Driver &driver) {
        const CUresult result =
            pinned ? driver.cuMemFreeHost(to_pointer(slab.raw)) : driver.cuMemFree(slab.raw);
        note_released(result == CUDA_SUCCESS ? slab.size : 0);
        return result;
    });
}

} // namespace gpumem
