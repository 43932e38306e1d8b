#include "memory/pointer_facts.h"

#include <array>

namespace gpumem {

PointerFacts query_pointer(Device &device, uint64_t address) {
    PointerFacts facts;
    std::array attributes{
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_CONTEXT};
    std::array<void *, attributes.size()> values{&facts.memory_type,
                                                 &facts.is_managed,
                                                 &facts.device,
                                                 &facts.device_address,
                                                 &facts.start,
                                                 &facts.size,
                                                 static_cast<void *>(&facts.context)};
    const CUresult result = device.driver().cuPointerGetAttributes(
        attributes.size(), attributes.data(), values.data(), address);
    if (result == CUDA_ERROR_INVALID_VALUE) {
        return {};
    }
    device.check(result, "cuPointerGetAttributes");
    return facts;
}

} // namespace gpumem
