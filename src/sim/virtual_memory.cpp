#include "sim/virtual_memory.h"

#include "sim/address_range.h"
#include "sim/api.h"
#include "sim/peers.h"
#include "sim/regions.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <vector>

namespace gpumem::sim {
namespace {

struct Reservation {
    std::unique_ptr<AddressRange> range;
    Counted counted;
};

struct VirtualMemory {
    std::map<Address, Reservation> reservations;
    std::unordered_map<CUmemGenericAllocationHandle, std::shared_ptr<Pages>> handles;

    // Reservations that a reset dropped. Their owners may yet unmap and free them, so their
    // addresses go to nobody else while there are others to give.
    std::map<Address, std::unique_ptr<AddressRange>> abandoned;
};

VirtualMemory &memory() {
    return immortal<VirtualMemory>();
}

bool is_whole(std::uint64_t size) {
    return size != 0 && size % granularity == 0;
}

gpumem_sim_counts_t &counts_of(const Pages &pages) {
    return pages.device() != nullptr ? pages.device()->counts : host_counts();
}

CUmemGenericAllocationHandle add_handle(std::shared_ptr<Pages> pages) {
    pages->counted = Counted(counts_of(*pages).pages);
    return memory().handles.emplace(next_serial(), std::move(pages)).first->first;
}

// The device, or null for the host's one NUMA node.
Device *locate(const CUmemLocation &location) {
    if (location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA) {
        require(location.id == 0 && device_at(0).attribute(host_numa_mapping_attribute) != 0);
        return nullptr;
    }
    require(location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    Device &device = device_at(location.id);
    require(device.attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) != 0,
            CUDA_ERROR_NOT_SUPPORTED);
    return &device;
}

Device *locate(const CUmemAllocationProp *properties) {
    require(properties != nullptr && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    require(properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_NONE ||
                properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            CUDA_ERROR_NOT_SUPPORTED);
    return locate(properties->location);
}

// Fails unless the range is made of whole mappings, with no gap.
std::vector<Region *> mappings_in(Address address, std::uint64_t size) {
    require(is_whole(size));
    std::vector<Region *> mappings;
    for (std::uint64_t offset = 0; offset < size; offset += mappings.back()->size) {
        Region *region = region_at(address + offset);
        require(region != nullptr && region->kind == MemoryKind::mapped &&
                region->start == address + offset && region->size <= size - offset);
        mappings.push_back(region);
    }
    return mappings;
}

// Kernels and the host share one address space, so it shows what any of them may do.
int protection_for(const Accessors &readers, const Accessors &writers) {
    return (readers.any() ? PROT_READ : PROT_NONE) | (writers.any() ? PROT_WRITE : PROT_NONE);
}

// Null is the host, on either side.
void require_path(const Device *accessor, const Device *owner) {
    if (owner != nullptr && owner != accessor) {
        require(accessor != nullptr, CUDA_ERROR_NOT_SUPPORTED);
        require(has_peer_path(*accessor, *owner), CUDA_ERROR_INVALID_DEVICE);
    }
}

void grant(Region &mapping, const std::vector<CUmemAccessDesc> &grants) {
    Accessors readers = mapping.readers;
    Accessors writers = mapping.writers;
    for (const CUmemAccessDesc &access : grants) {
        const Device *device = locate(access.location);
        const std::size_t accessor = device != nullptr ? device->ordinal : host_accessor;
        readers[accessor] = access.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
        writers[accessor] = access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    }
    const int protection = protection_for(readers, writers);
    if (protection != protection_for(mapping.readers, mapping.writers)) {
        mapping.pages->map_at(mapping.start, protection);
    }
    mapping.readers = readers;
    mapping.writers = writers;
}

std::unique_ptr<AddressRange> reserve(std::uint64_t size, std::uint64_t alignment, Address hint) {
    try {
        return std::make_unique<AddressRange>(size, alignment, hint);
    } catch (const Failure &) {
        memory().abandoned.clear();
        return std::make_unique<AddressRange>(size, alignment, hint);
    }
}

} // namespace

void reset_virtual_memory() {
    drop_regions(Context{});
    memory().handles.clear();
    forget_held_pages();
    for (auto &[start, reservation] : memory().reservations) {
        make_inaccessible(start, reservation.range->size());
        memory().abandoned.emplace(start, std::move(reservation.range));
    }
    memory().reservations.clear();
}

CUresult api::cuMemGetAllocationGranularity(std::size_t *bytes,
                                            const CUmemAllocationProp *properties,
                                            CUmemAllocationGranularity_flags option) {
    locate(properties);
    require(option == CU_MEM_ALLOC_GRANULARITY_MINIMUM ||
            option == CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    output(bytes) = granularity;
    return CUDA_SUCCESS;
}

CUresult api::cuMemAddressReserve(CUdeviceptr *address, std::size_t size, std::size_t alignment,
                                  CUdeviceptr hint, unsigned long long flags) {
    require(address != nullptr && is_whole(size) && flags == 0 && hint % granularity == 0);
    require(alignment == 0 || std::has_single_bit(alignment));
    require(size <= settings().address_space_bytes, CUDA_ERROR_OUT_OF_MEMORY);

    Reservation reservation{reserve(size, std::max(alignment, granularity), hint),
                            Counted(host_counts().reservations)};
    const Address start = reservation.range->start();
    memory().reservations.emplace(start, std::move(reservation));
    *address = start;
    return CUDA_SUCCESS;
}

CUresult api::cuMemAddressFree(CUdeviceptr address, std::size_t size) {
    const AddressRange *range = AddressRange::at(address);
    require(range != nullptr && range->size() == size && !overlaps_region(address, size));
    require(memory().reservations.erase(address) + memory().abandoned.erase(address) == 1);
    return CUDA_SUCCESS;
}

CUresult api::cuMemCreate(CUmemGenericAllocationHandle *handle, std::size_t size,
                          const CUmemAllocationProp *properties, unsigned long long flags) {
    Device *device = locate(properties);
    require(handle != nullptr && is_whole(size) && flags == 0);
    if (device != nullptr) {
        require_success(device->fault);
    }
    auto pages = std::make_shared<Pages>(device, size);
    pages->is_shareable = properties->requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE;
    *handle = add_handle(std::move(pages));
    return CUDA_SUCCESS;
}

CUresult api::cuMemExportToShareableHandle(void *descriptor, CUmemGenericAllocationHandle handle,
                                           CUmemAllocationHandleType type,
                                           unsigned long long flags) {
    const auto &pages = look_up(memory().handles, handle, CUDA_ERROR_INVALID_VALUE);
    require(descriptor != nullptr && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
            flags == 0);
    *static_cast<int *>(descriptor) = pages->share();
    return CUDA_SUCCESS;
}

CUresult api::cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor,
                                             CUmemAllocationHandleType type) {
    require(handle != nullptr);
    require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED);
    auto pages = std::make_shared<Pages>(static_cast<int>(to_address(descriptor)));
    if (pages->device() != nullptr) {
        require_success(pages->device()->fault);
    }
    *handle = add_handle(std::move(pages));
    return CUDA_SUCCESS;
}

CUresult api::cuMemRelease(CUmemGenericAllocationHandle handle) {
    require(memory().handles.erase(handle) == 1);
    return CUDA_SUCCESS;
}

// Only makes a record: the pages appear at the address once someone has access.
CUresult api::cuMemMap(CUdeviceptr address, std::size_t size, std::size_t offset,
                       CUmemGenericAllocationHandle handle, unsigned long long flags) {
    const auto &pages = look_up(memory().handles, handle, CUDA_ERROR_INVALID_VALUE);
    require(is_whole(size) && address % granularity == 0 && flags == 0);
    require(offset == 0 && size == pages->size(), CUDA_ERROR_NOT_SUPPORTED);
    const AddressRange *range = AddressRange::at(address);
    require(range != nullptr && memory().reservations.contains(range->start()));
    require(size <= range->start() + range->size() - address && !overlaps_region(address, size));

    Region mapping(MemoryKind::mapped, address, size, Context{});
    mapping.pages = pages;
    mapping.counted = Counted(counts_of(*pages).mappings);
    add_region(std::move(mapping));
    return CUDA_SUCCESS;
}

CUresult api::cuMemUnmap(CUdeviceptr address, std::size_t size) {
    const std::vector<Region *> mappings = mappings_in(address, size);
    require(make_inaccessible(address, size), CUDA_ERROR_OUT_OF_MEMORY);
    for (const Region *mapping : mappings) {
        remove_region(mapping->start);
    }
    return CUDA_SUCCESS;
}

CUresult api::cuMemSetAccess(CUdeviceptr address, std::size_t size, const CUmemAccessDesc *list,
                             std::size_t count) {
    require(list != nullptr && count != 0);
    const std::vector<CUmemAccessDesc> grants(list, list + count);
    const std::vector<Region *> mappings = mappings_in(address, size);
    for (const CUmemAccessDesc &access : grants) {
        const Device *accessor = locate(access.location);
        for (const Region *mapping : mappings) {
            require_path(accessor, mapping->device());
        }
        require(access.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE ||
                access.flags == CU_MEM_ACCESS_FLAGS_PROT_READ ||
                access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    }
    for (Region *mapping : mappings) {
        grant(*mapping, grants);
    }
    return CUDA_SUCCESS;
}

} // namespace gpumem::sim
