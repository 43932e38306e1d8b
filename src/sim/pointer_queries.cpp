// What the driver tells about an address.
#include "sim/address_range.h"
#include "sim/api.h"
#include "sim/regions.h"

#include <cstring>

namespace gpumem::sim {
namespace {

// As they are for an address that the driver does not know, but for `host_pointer`.
struct PointerFacts {
    CUcontext context = nullptr;
    unsigned memory_type = 0;
    CUdeviceptr device_pointer = 0;
    void *host_pointer = nullptr;
    unsigned is_managed = 0;
    int device_ordinal = CU_DEVICE_INVALID;
    CUdeviceptr range_start = 0;
    std::size_t range_size = 0;
    unsigned mapped = 0;
    unsigned long long buffer_id = 0;
};

// The driver can answer for a hole in a reservation as if it were mapped, if any other part is.
const Region *region_speaking_for(Address address) {
    if (const Region *region = region_at(address)) {
        return region;
    }
    const AddressRange *range = AddressRange::at(address);
    const Region *first =
        range != nullptr ? first_region_in(range->start(), range->size()) : nullptr;
    return first != nullptr && first->kind == MemoryKind::mapped ? first : nullptr;
}

PointerFacts facts_about(Address address) {
    PointerFacts facts;
    const Region *region = region_speaking_for(address);
    if (region == nullptr) {
        facts.host_pointer = to_pointer(address);
        return facts;
    }
    facts.context = region->context.handle;
    facts.memory_type = region->is_on_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    facts.device_pointer = address;
    facts.host_pointer = region->readers[host_accessor] ? to_pointer(address) : nullptr;
    facts.is_managed = region->kind == MemoryKind::managed ? 1 : 0;
    facts.device_ordinal = region->device() != nullptr ? region->device()->ordinal : 0;
    facts.range_start = region->start;
    facts.range_size = region->size;
    facts.mapped = 1;
    facts.buffer_id = region->serial;
    if (region->kind == MemoryKind::mapped) {
        const AddressRange &reservation = *AddressRange::at(address);
        facts.range_start = reservation.start();
        facts.range_size = reservation.size();
    }
    return facts;
}

void write_attribute(const PointerFacts &facts, CUpointer_attribute attribute, void *destination) {
    require(destination != nullptr);
    const auto write = [&](auto value) {
        std::memcpy(destination, &value, sizeof(decltype(value)));
    };
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return write(to_address(facts.context));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return write(facts.memory_type);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return write(facts.device_pointer);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return write(facts.host_pointer);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return write(facts.is_managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return write(facts.device_ordinal);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return write(facts.range_start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return write(facts.range_size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return write(facts.mapped);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return write(facts.buffer_id);
    default:
        throw Failure{CUDA_ERROR_INVALID_VALUE};
    }
}

} // namespace

CUresult api::cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes,
                                     void **destinations, CUdeviceptr address) {
    require(count != 0 && attributes != nullptr && destinations != nullptr);
    const PointerFacts facts = facts_about(address);
    for (unsigned index = 0; index < count; ++index) {
        write_attribute(facts, attributes[index], destinations[index]);
    }
    return CUDA_SUCCESS;
}

CUresult api::cuMemGetAddressRange(CUdeviceptr *start, std::size_t *size, CUdeviceptr address) {
    current_context();
    const Region *region = region_at(address);
    require(region != nullptr, CUDA_ERROR_NOT_FOUND);
    if (start != nullptr) {
        *start = region->start;
    }
    if (size != nullptr) {
        *size = region->size;
    }
    return CUDA_SUCCESS;
}

} // namespace gpumem::sim
