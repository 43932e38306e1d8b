// Memory that belongs to a context: cuMemAlloc, its managed and pinned kin, and registration.
#include "sim/address_range.h"
#include "sim/api.h"
#include "sim/capture.h"
#include "sim/regions.h"
#include "sim/scheduler.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <string>

namespace gpumem::sim {
namespace {

// The driver aligns small allocations to this and no further, so none gets more here.
constexpr std::uint64_t device_alignment = 512;
constexpr std::uint64_t largest_spare_range = gibibyte;

// The address ranges of freed allocations, by size and then by age. The oldest is reused first, so
// a new context gets the addresses of the one before it, as it does from the driver.
using SpareRanges =
    std::map<std::pair<std::uint64_t, std::uint64_t>, std::unique_ptr<AddressRange>>;

// The addresses of one allocation. At least a page after its end is left inaccessible.
class Placement {
public:
    explicit Placement(std::uint64_t size) : used_(round_up(size, host_page_size())) {
        const std::uint64_t wanted = std::bit_ceil(std::max(used_ + host_page_size(), granularity));
        SpareRanges &spares = immortal<SpareRanges>();
        const auto spare = spares.lower_bound({wanted, 0});
        if (spare != spares.end() && spare->first.first == wanted) {
            entry_ = spares.extract(spare);
        } else {
            auto range = std::make_unique<AddressRange>(wanted, granularity);
            entry_ = spares.extract(
                spares.emplace(std::pair(wanted, next_serial()), std::move(range)).first);
        }
    }

    ~Placement() {
        if (make_inaccessible(start(), used_) && entry_.mapped()->size() <= largest_spare_range) {
            immortal<SpareRanges>().insert(std::move(entry_));
        }
    }

    Address start() const { return entry_.mapped()->start(); }

private:
    std::uint64_t used_;
    SpareRanges::node_type entry_;
};

Context context_for_allocation() {
    const Context context = current_context();
    forbid_unsafe_call();
    return context;
}

Address allocate(const Context &context, MemoryKind kind, std::uint64_t size) {
    const bool pinned = kind == MemoryKind::pinned;
    const std::uint64_t lead = pinned ? 0 : device_alignment;
    auto pages = std::make_shared<Pages>(pinned ? nullptr : context.device, size, lead);
    auto placement = std::make_shared<Placement>(lead + size);
    pages->map_at(placement->start(), PROT_READ | PROT_WRITE);

    Region region(kind, placement->start() + lead, size, context);
    region.pages = std::move(pages);
    region.placement = std::move(placement);
    region.counted = Counted(context.device->counts.allocations);
    return add_region(std::move(region)).start;
}

// Waits for the whole device first, as the driver does.
CUresult release(Address address, std::initializer_list<MemoryKind> kinds, CUresult unknown) {
    const auto find = [&]() -> const Region & {
        const Region *region = region_at(address);
        require(region != nullptr && std::count(kinds.begin(), kinds.end(), region->kind) != 0,
                unknown);
        require(region->start == address);
        return *region;
    };
    const std::uint64_t serial = find().serial;
    const Context owner = find().context;
    owner.require_healthy();
    require_success(synchronize_device(*owner.device));
    require(find().serial == serial, unknown);
    remove_region(address);
    return CUDA_SUCCESS;
}

// Whether the process has the whole range mapped, with the rights that the device will get.
bool is_host_memory(Address address, std::uint64_t size, bool writable) {
    if (size > UINTPTR_MAX - address || AddressRange::at(address) != nullptr) {
        return false;
    }
    std::ifstream maps("/proc/self/maps");
    Address covered = address;
    Address start = 0;
    Address end = 0;
    char dash = 0;
    std::string rights; // and the rest of the line
    while (covered < address + size &&
           std::getline(maps >> std::hex >> start >> dash >> end >> std::ws, rights)) {
        if (start <= covered && covered < end && rights.starts_with(writable ? "rw" : "r")) {
            covered = end;
        }
    }
    return covered >= address + size;
}

} // namespace

CUresult api::cuMemGetInfo(std::size_t *free, std::size_t *total) {
    const Device &device = *current_context().device;
    release_unheld_pages();
    if (free != nullptr) {
        *free = settings().device_bytes - device.counts.device_bytes;
        // An integrated GPU does not count the host's caches as free, though they give way.
        *free /= device.attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0 ? 2 : 1;
    }
    if (total != nullptr) {
        *total = settings().device_bytes;
    }
    return CUDA_SUCCESS;
}

CUresult api::cuMemAlloc(CUdeviceptr *address, std::size_t size) {
    const Context context = context_for_allocation();
    require(address != nullptr && size != 0);
    *address = allocate(context, MemoryKind::device, size);
    return CUDA_SUCCESS;
}

CUresult api::cuMemAllocManaged(CUdeviceptr *address, std::size_t size, unsigned flags) {
    const Context context = context_for_allocation();
    require(context.device->attribute(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY) != 0,
            CUDA_ERROR_NOT_SUPPORTED);
    require(address != nullptr && size != 0);
    require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
    *address = allocate(context, MemoryKind::managed, size);
    return CUDA_SUCCESS;
}

CUresult api::cuMemFree(CUdeviceptr address) {
    context_for_allocation();
    if (address == 0) {
        return CUDA_SUCCESS;
    }
    return release(address, {MemoryKind::device, MemoryKind::managed}, CUDA_ERROR_INVALID_VALUE);
}

CUresult api::cuMemHostAlloc(void **address, std::size_t size, unsigned flags) {
    constexpr unsigned known =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    const Context context = context_for_allocation();
    require(address != nullptr && (flags & ~known) == 0);
    *address = size != 0 ? to_pointer(allocate(context, MemoryKind::pinned, size)) : nullptr;
    return CUDA_SUCCESS;
}

CUresult api::cuMemFreeHost(void *address) {
    context_for_allocation();
    if (address == nullptr) {
        return CUDA_SUCCESS;
    }
    return release(to_address(address), {MemoryKind::pinned}, CUDA_ERROR_INVALID_VALUE);
}

CUresult api::cuMemHostRegister(void *pointer, std::size_t size, unsigned flags) {
    constexpr unsigned known =
        CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_READ_ONLY;
    const Context context = context_for_allocation();
    const Address address = to_address(pointer);
    const bool read_only = (flags & CU_MEMHOSTREGISTER_READ_ONLY) != 0;
    const auto supports = [&](CUdevice_attribute feature) {
        return context.device->attribute(feature) != 0;
    };
    require(supports(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED), CUDA_ERROR_NOT_SUPPORTED);
    require(!read_only || supports(CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED),
            CUDA_ERROR_NOT_SUPPORTED);
    require(size != 0 && (flags & ~known) == 0 && is_host_memory(address, size, !read_only));
    require(!overlaps_region(address, size), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);

    Region &region = add_region(Region(MemoryKind::registered, address, size, context));
    if (read_only) {
        region.writers.reset();
    }
    return CUDA_SUCCESS;
}

CUresult api::cuMemHostUnregister(void *address) {
    context_for_allocation();
    return release(to_address(address), {MemoryKind::registered},
                   CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

} // namespace gpumem::sim
