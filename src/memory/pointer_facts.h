// What the driver knows about an address.
#pragma once

#include "device/device.h"

namespace gpumem {

struct PointerFacts {
    unsigned memory_type = 0;
    unsigned is_managed = 0;
    int device = 0;
    CUdeviceptr device_address = 0;
    CUdeviceptr start = 0;
    size_t size = 0;
    CUcontext context = nullptr; // none for mapped pages

    /// False for ordinary host memory, and for memory that was freed.
    bool is_known() const noexcept { return memory_type != 0; }
};

/// The device's context must be current.
PointerFacts query_pointer(Device &device, uint64_t address);

} // namespace gpumem
