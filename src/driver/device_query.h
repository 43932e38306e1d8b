// What the driver says of a device before any context exists.
#pragma once

#include "driver/driver.h"

namespace gpumem {

int device_count(const Driver &driver);

/// Throws NO_DEVICE for an ordinal that is out of range.
CUdevice device_at(const Driver &driver, int ordinal);

gpumem_device_info_t describe_device(const Driver &driver, CUdevice device);

int device_attribute(const Driver &driver, CUdevice device, int attribute);

/// For attributes that an older driver may not know.
int device_attribute_or(const Driver &driver, CUdevice device, int attribute, int fallback);

} // namespace gpumem
