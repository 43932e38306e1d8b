#include "driver/device_query.h"

#include <cstring>
#include <optional>

namespace gpumem {
namespace {

/// Empty if the driver does not know the attribute.
std::optional<int> query_attribute(const Driver &driver, CUdevice device, int attribute) {
    // Nothing beyond this is a value of the enumeration, in any version so far.
    constexpr int largest_attribute = 255;
    if (attribute <= 0 || attribute > largest_attribute) {
        return std::nullopt;
    }
    int value = 0;
    const CUresult result =
        driver.cuDeviceGetAttribute(&value, static_cast<CUdevice_attribute>(attribute), device);
    if (result == CUDA_ERROR_INVALID_VALUE) {
        return std::nullopt;
    }
    driver.check(result, "cuDeviceGetAttribute");
    return value;
}

} // namespace

int device_count(const Driver &driver) {
    int count = 0;
    if (!driver.has_no_device) {
        driver.check(driver.cuDeviceGetCount(&count), "cuDeviceGetCount");
    }
    return count;
}

CUdevice device_at(const Driver &driver, int ordinal) {
    const int count = device_count(driver);
    if (ordinal < 0 || ordinal >= count) {
        fail(GPUMEM_ERROR_NO_DEVICE, "there is no device ", ordinal, ": the driver shows ", count,
             count == 1 ? " device" : " devices");
    }
    CUdevice device = 0;
    driver.check(driver.cuDeviceGet(&device, ordinal), "cuDeviceGet");
    return device;
}

gpumem_device_info_t describe_device(const Driver &driver, CUdevice device) {
    gpumem_device_info_t info{};
    info.compute_major =
        device_attribute(driver, device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    info.compute_minor =
        device_attribute(driver, device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    info.multiprocessors =
        device_attribute(driver, device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    driver.check(driver.cuDeviceTotalMem(&info.total_bytes, device), "cuDeviceTotalMem");
    driver.check(driver.cuDeviceGetName(info.name, sizeof info.name - 1, device),
                 "cuDeviceGetName");
    CUuuid uuid{};
    driver.check(driver.cuDeviceGetUuid(&uuid, device), "cuDeviceGetUuid");
    std::memcpy(info.uuid, uuid.bytes, sizeof info.uuid);
    return info;
}

int device_attribute(const Driver &driver, CUdevice device, int attribute) {
    const std::optional<int> value = query_attribute(driver, device, attribute);
    if (!value) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "this driver knows no device attribute ", attribute);
    }
    return *value;
}

int device_attribute_or(const Driver &driver, CUdevice device, int attribute, int fallback) {
    return query_attribute(driver, device, attribute).value_or(fallback);
}

} // namespace gpumem
