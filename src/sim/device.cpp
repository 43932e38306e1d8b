#include "sim/device.h"

#include "sim/api.h"

#include <cstdio>

namespace gpumem::sim {
namespace {

struct Devices {
    Devices() {
        for (int ordinal = 0; ordinal < max_devices; ++ordinal) {
            list.at(ordinal).ordinal = ordinal;
        }
    }

    std::array<Device, max_devices> list;
    gpumem_sim_counts_t host{};
};

unsigned usual_attribute(int which, int ordinal) {
    switch (which) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return max_threads_per_block;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
        return max_block_size.at(which - CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X);
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
        return max_grid_size.at(which - CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
        return default_shared_bytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        return max_shared_bytes;
    case CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
        return 65536;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
        return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
        return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
        return 1'000'000; // in kilohertz: clock64 counts nanoseconds
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return 4; // few, so that grids sized by it stay cheap
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        return 2048;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return 9;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return ordinal + 1;
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
        return 2;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
    case CU_DEVICE_ATTRIBUTE_GPU_OVERLAP:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case host_numa_mapping_attribute:
        return 1;
    default:
        return 0;
    }
}

} // namespace

int Device::attribute(int which) const {
    const auto changed = changed_attributes.find(which);
    return changed != changed_attributes.end() ? changed->second
                                               : static_cast<int>(usual_attribute(which, ordinal));
}

std::array<Device, max_devices> &all_devices() {
    return immortal<Devices>().list;
}

Device &device_at(int ordinal) {
    require(ordinal >= 0 && ordinal < settings().device_count, CUDA_ERROR_INVALID_DEVICE);
    return all_devices().at(ordinal);
}

gpumem_sim_counts_t &host_counts() {
    return immortal<Devices>().host;
}

void reset_devices() {
    for (Device &device : all_devices()) {
        device.fault = CUDA_SUCCESS;
        device.changed_attributes.clear();
        device.cut_paths.reset();
        device.counts.host_waits = 0;
        device.counts.device_waits = 0;
        device.counts.contexts_made = 0;
    }
}

CUresult api::cuDeviceGetCount(int *count) {
    output(count) = settings().device_count;
    return CUDA_SUCCESS;
}

CUresult api::cuDeviceGet(CUdevice *device, int ordinal) {
    output(device) = device_at(ordinal).ordinal;
    return CUDA_SUCCESS;
}

CUresult api::cuDeviceGetName(char *name, int capacity, CUdevice device) {
    device_at(device);
    require(name != nullptr && capacity > 0);
    std::snprintf(name, capacity, "%s", "gpumem simulator");
    return CUDA_SUCCESS;
}

CUresult api::cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    CUuuid result{"gpumem-sim"};
    result.bytes[sizeof result.bytes - 1] = static_cast<char>(device_at(device).ordinal);
    output(uuid) = result;
    return CUDA_SUCCESS;
}

CUresult api::cuDeviceTotalMem(std::size_t *bytes, CUdevice device) {
    device_at(device);
    output(bytes) = settings().device_bytes;
    return CUDA_SUCCESS;
}

CUresult api::cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    const int which = attribute;
    require(which >= 1 && which <= last_attribute);
    output(value) = device_at(device).attribute(which);
    return CUDA_SUCCESS;
}

} // namespace gpumem::sim
