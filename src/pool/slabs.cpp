#include "pool/slabs.h"

#include "driver/device_query.h"
#include "order/device_order.h"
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
    const uint64_t room_to_align = has_met_odd_start_ ? request.granule - BlockHeap::granule : 0;
    const uint64_t needed = align_up(request.padded_size() + room_to_align, slab_granule);
    const SizeClass size_class = request.size_class();
    const uint64_t usual = size_class != SizeClass::small ? std::max(needed, shared_slab) : needed;

    if (usual > reserved_bytes_.room_below(refill.budget)) {
        // A small block would pin a large slab.
        if (const Allocation allocation =
                reuse_idle_slab(refill, size_class != SizeClass::small ? UINT64_MAX : needed)) {
            return allocation;
        }
    }
    std::optional<Slab> slab;
    for (const uint64_t size : {usual, needed}) {
        if (!slab && size <= reserved_bytes_.room_below(refill.limit)) {
            slab = allocate_slab(size);
        }
    }
    if (!slab) {
        return {};
    }
    has_met_odd_start_ = has_met_odd_start_ || slab->raw.begin % request.granule != 0;

    std::unique_lock guard(refill.arena.lock());
    Block *hole = nullptr;
    try {
        slabs_.emplace(slab->span().begin, *slab);
        hole = refill.arena.add_idle(size_class, slab->span(), BlockHeap::Joins::never, {});
    } catch (...) {
        guard.unlock();
        slabs_.erase(slab->span().begin);
        free_slab(*slab);
        throw;
    }
    return refill.arena.allocate_in(size_class, hole, request, refill.inherited_work);
}

/// The slab is in another heap than the request's, or the request would have found it.
Allocation Slabs::reuse_idle_slab(const RefillRequest &refill, uint64_t most_size) {
    const SizeClass size_class = refill.request.size_class();
    const LockedArenas locked(refill.arena, arenas_.spare());
    const auto [source, site] =
        find_idle_slab(refill.arena, refill.request.padded_size(), most_size);
    if (source == nullptr) {
        return {};
    }
    Block *hole = source == &refill.arena && site.size_class == size_class
                      ? site.hole
                      : source->give_idle(site.size_class, site.hole, site.hole->range(),
                                          {refill.arena, size_class});
    return refill.arena.allocate_in(size_class, hole, refill.request, refill.inherited_work);
}

void Slabs::release_idle(uint64_t keep_bytes, std::unique_lock<PoolMutex> &pool_lock) {
    const auto has_excess = [&] {
        return reserved_bytes_.reserved() > keep_bytes && !slabs_.empty() && !device_.is_dead();
    };
    const auto has_idle_slab = [&] {
        const LockedArenas locked(arenas_.common(), arenas_.spare());
        return find_idle_slab(arenas_.common(), 0, UINT64_MAX).arena != nullptr;
    };
    if (has_excess() && has_idle_slab()) {
        pool_lock.unlock();
        DeviceOrder::of(device_).wait_ahead_of_driver();
        pool_lock.lock();
    }
    while (has_excess()) {
        MarkSet work;
        Slab slab;
        {
            const LockedArenas locked(arenas_.common(), arenas_.spare());
            const auto [source, site] = find_idle_slab(arenas_.common(), 0, UINT64_MAX);
            if (source == nullptr) {
                return;
            }
            slab = slabs_.at(site.hole->address);
            source->take_idle(site.size_class, site.hole, slab.span(), work);
        }
        slabs_.erase(slab.span().begin);
        pool_lock.unlock();
        wait_and_free(slab, work);
        pool_lock.lock();
    }
}

void Slabs::list(std::vector<Range> &out) const {
    for (const auto &entry : slabs_) {
        out.push_back(entry.second.raw);
    }
}

/// The smallest one whose size is within the bounds. The locks of `own` and the spare arena are
/// held.
Slabs::IdleSlab Slabs::find_idle_slab(Arena &own, uint64_t least_size, uint64_t most_size) {
    IdleSlab best;
    for (Arena *arena : {&arenas_.spare(), &own}) {
        for (const SizeClass size_class : size_classes) {
            Block *found =
                arena->heap(size_class)
                    .find_hole_if(std::max(least_size, slab_granule / 2), [&](Block *hole) {
                        const auto slab =
                            hole->fills_its_span() ? slabs_.find(hole->address) : slabs_.end();
                        return slab != slabs_.end() && slab->second.span() == hole->range();
                    });
            if (found != nullptr && found->size <= most_size &&
                (best.arena == nullptr || found->size < best.site.hole->size)) {
                best = {arena, {size_class, found}};
            }
        }
    }
    return best;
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
