#include "sim/hints.h"

#include "sim/api.h"
#include "sim/regions.h"
#include "sim/stream.h"

#include <algorithm>
#include <cstring>

namespace gpumem::sim {
namespace {

HintRuns::iterator split_at(HintRuns &runs, Address page) {
    const auto after = runs.upper_bound(page);
    return runs.try_emplace(after, page,
                            after == runs.begin() ? Hints{} : std::prev(after)->second);
}

// The hints of every page that the range touches. Fails unless it is in one managed allocation.
std::vector<Hints *> hints_in(Address address, std::uint64_t size) {
    Region *region = region_at(address);
    require(region != nullptr && region->kind == MemoryKind::managed);
    require(size != 0 && size <= region->end() - address);

    const auto first = split_at(region->hints, address - address % host_page_size());
    const auto last = split_at(region->hints, round_up(address + size, host_page_size()));
    std::vector<Hints *> found;
    for (auto run = first; run != last; ++run) {
        found.push_back(&run->second);
    }
    return found;
}

void require_migration(const Device &device) {
    require(device.attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) != 0,
            CUDA_ERROR_INVALID_DEVICE);
}

int checked_location(int location) {
    if (location != CU_DEVICE_CPU) {
        require_migration(device_at(location));
    }
    return location;
}

void advise(Hints &hints, CUmem_advise advice, int location) {
    switch (advice) {
    case CU_MEM_ADVISE_SET_READ_MOSTLY:
    case CU_MEM_ADVISE_UNSET_READ_MOSTLY:
        hints.read_mostly = advice == CU_MEM_ADVISE_SET_READ_MOSTLY;
        return;
    case CU_MEM_ADVISE_SET_PREFERRED_LOCATION:
        hints.preferred_location = checked_location(location);
        return;
    case CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION:
        hints.preferred_location = CU_DEVICE_INVALID;
        return;
    case CU_MEM_ADVISE_SET_ACCESSED_BY:
        hints.accessed_by.insert(checked_location(location));
        return;
    case CU_MEM_ADVISE_UNSET_ACCESSED_BY:
        hints.accessed_by.erase(checked_location(location));
        return;
    default:
        throw Failure{CUDA_ERROR_INVALID_VALUE};
    }
}

// What all the runs agree on.
Hints common_to(const std::vector<Hints *> &runs) {
    Hints common = *runs.front();
    for (const Hints *run : runs) {
        common.read_mostly = common.read_mostly && run->read_mostly;
        for (const auto location : {&Hints::preferred_location, &Hints::last_prefetch}) {
            if (common.*location != run->*location) {
                common.*location = CU_DEVICE_INVALID;
            }
        }
        std::erase_if(common.accessed_by,
                      [&](int user) { return !run->accessed_by.contains(user); });
    }
    return common;
}

std::vector<int> values_of(const Hints &hints, CUmem_range_attribute attribute) {
    switch (attribute) {
    case CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY:
        return {hints.read_mostly ? 1 : 0};
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION:
        return {hints.preferred_location};
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION:
        return {hints.last_prefetch};
    case CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY:
        return {hints.accessed_by.begin(), hints.accessed_by.end()};
    default:
        throw Failure{CUDA_ERROR_INVALID_VALUE};
    }
}

} // namespace

CUresult api::cuMemPrefetchAsync(CUdeviceptr address, std::size_t size, CUdevice location,
                                 CUstream handle) {
    Stream &stream = stream_for_work(handle);
    stream.captured.forbid(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    const std::vector<Hints *> runs = hints_in(address, size);
    require_migration(*stream.context().device);
    checked_location(location);

    const OperationRef marker = submit(stream, nullptr);
    for (Hints *run : runs) {
        run->last_prefetch = location;
    }
    return pace(marker);
}

CUresult api::cuMemAdvise(CUdeviceptr address, std::size_t size, CUmem_advise advice,
                          CUdevice location) {
    current_context();
    for (Hints *run : hints_in(address, size)) {
        advise(*run, advice, location);
    }
    return CUDA_SUCCESS;
}

CUresult api::cuMemRangeGetAttribute(void *data, std::size_t data_size,
                                     CUmem_range_attribute attribute, CUdeviceptr address,
                                     std::size_t size) {
    current_context();
    require(data != nullptr && data_size != 0 && data_size % sizeof(int) == 0);
    require(data_size == sizeof(int) || attribute == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY);
    std::vector<int> values = values_of(common_to(hints_in(address, size)), attribute);
    values.resize(data_size / sizeof(int), CU_DEVICE_INVALID);
    std::memcpy(data, values.data(), data_size);
    return CUDA_SUCCESS;
}

} // namespace gpumem::sim
