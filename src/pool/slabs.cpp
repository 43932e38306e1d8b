#include "pool/slabs.h"

#include "driver/device_query.h"
#include "pool/sanitizer_annotations.h"

namespace gpumem {
namespace {

constexpr uint64_t slab_granule = 2 * mebibyte;
/// Large blocks below this size share a slab.
constexpr uint64_t shared_slab = 16 * mebibyte;

} // namespace

Slabs::~Slabs() {
    for (const auto &entry : slabs_) {
        free_slab(entry.second);
    }
}

Allocation Slabs::supply(const RefillRequest &refill) {
    const Request &request = refill.request;
    const uint64_t needed = align_up(request.padded_size(), slab_granule);
    const uint64_t usual =
        refill.size_class != SizeClass::small ? std::max(needed, shared_slab) : needed;

    MarkSet work;
    std::optional<Slab> slab;
    if (usual > reserved_bytes_.room_below(refill.budget)) {
        // A small block would pin a large slab.
        slab = take_idle_slab(request.padded_size(),
                              refill.size_class != SizeClass::small ? UINT64_MAX : needed, work);
    }
    for (const uint64_t size : {usual, needed}) {
        if (!slab && size <= reserved_bytes_.room_below(refill.limit)) {
            slab = allocate_slab(size);
        }
    }
    if (!slab) {
        return {};
    }

    std::unique_lock guard(refill.arena.lock());
    Block *hole = nullptr;
    try {
        slabs_.emplace(slab->span().begin, *slab);
        hole =
            refill.arena.add_idle(refill.size_class, slab->span(), BlockHeap::Joins::never, work);
    } catch (...) {
        guard.unlock();
        slabs_.erase(slab->span().begin);
        wait_and_free(*slab, work);
        throw;
    }
    return refill.arena.allocate_in(refill.size_class, hole, request, refill.inherited_work);
}

void Slabs::release_idle(uint64_t keep_bytes, std::unique_lock<PoolMutex> &pool_lock) {
    while (reserved_bytes_.reserved() > keep_bytes && !device_.is_dead()) {
        MarkSet work;
        const std::optional<Slab> slab = take_idle_slab(0, UINT64_MAX, work);
        if (!slab) {
            return;
        }
        slabs_.erase(slab->span().begin);
        pool_lock.unlock();
        wait_and_free(*slab, work);
        pool_lock.lock();
    }
}

/// Takes the smallest one whose size is within the bounds out of its arena.
std::optional<Slabs::Slab> Slabs::take_idle_slab(uint64_t least_size, uint64_t most_size,
                                                 MarkSet &work) {
    if (slabs_.empty()) {
        return std::nullopt;
    }
    const LockedArenas::List arenas =
        LockedArenas::choose(arenas_, [](const Arena &) { return true; });
    Arena *source = nullptr;
    std::optional<Slab> slab;
    {
        const LockedArenas locked(arenas);
        Block *best = nullptr;
        SizeClass best_class = SizeClass::small;
        for (Arena *arena : arenas) {
            for (const SizeClass size_class : size_classes) {
                arena->heap(size_class)
                    .for_each_hole(std::max(least_size, slab_granule / 2), [&](Block *hole) {
                        if (hole->size <= most_size &&
                            (best == nullptr || hole->size < best->size) &&
                            hole->fills_its_span() && slabs_.contains(hole->address)) {
                            std::tie(source, best, best_class) =
                                std::tuple(arena, hole, size_class);
                        }
                    });
            }
        }
        if (best == nullptr) {
            return std::nullopt;
        }
        slab = slabs_.at(best->address);
        source->take_idle(best_class, best, best->range(), work);
    }
    if (UntrackedStream *stream = source->untracked_stream()) {
        stream->mark_or_wait({&work});
    }
    return slab;
}

/// Empty if the driver is out of memory.
std::optional<Slabs::Slab> Slabs::allocate_slab(uint64_t size) {
    const DeviceScope scope(device_);
    const Driver &driver = device_.driver();
    CUdeviceptr address = 0;
    CUresult result = CUDA_SUCCESS;
    const char *action = "cuMemAlloc";
    if (kind_ == MemoryKind::device) {
        result = driver.cuMemAlloc(&address, size);
    } else if (kind_ == MemoryKind::pinned) {
        action = "cuMemHostAlloc";
        void *pointer = nullptr;
        result = driver.cuMemHostAlloc(&pointer, size,
                                       CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
        address = to_address(pointer);
    } else if (driver.cuMemAllocManaged != nullptr &&
               device_attribute(driver, device_.raw(), CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY) != 0) {
        action = "cuMemAllocManaged";
        result = driver.cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL);
    } else {
        fail(GPUMEM_ERROR_UNSUPPORTED, "device ", device_.ordinal(),
             " or its driver has no managed memory (cuMemAllocManaged)");
    }
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        return std::nullopt;
    }
    device_.check(result, action);
    reserved_bytes_.note_reserved(size);
    if (is_announced_) {
        deferring_errors([&] { sanitizer_annotations::add_slab({address, address + size}); });
    }
    return Slab{{address, address + size}};
}

void Slabs::wait_and_free(Slab slab, const MarkSet &work) noexcept {
    deferring_errors([&] { work.wait_until_ended(); });
    free_slab(slab);
}

void Slabs::free_slab(Slab slab) noexcept {
    if (is_announced_) {
        sanitizer_annotations::remove_slab(slab.raw);
    }
    const bool pinned = kind_ == MemoryKind::pinned;
    device_.release(pinned ? "cuMemFreeHost" : "cuMemFree", [&](const Driver &driver) {
        const CUresult result = pinned ? driver.cuMemFreeHost(to_pointer(slab.raw.begin))
                                       : driver.cuMemFree(slab.raw.begin);
        reserved_bytes_.note_released(result == CUDA_SUCCESS ? slab.raw.size() : 0);
        return result;
    });
}

} // namespace gpumem
