// Launches: their limits, their attributes, and the two ways of passing arguments.
#include "sim/api.h"
#include "sim/kernel_run.h"
#include "sim/stream.h"

#include <algorithm>
#include <cstring>

namespace gpumem::sim {
namespace {

using gpumem_sim::KernelRecord;
using gpumem_sim::Parameter;
using gpumem_sim::Triple;

bool fits(const Triple &size, const std::array<unsigned, 3> &limit) {
    return size.x != 0 && size.x <= limit[0] && size.y != 0 && size.y <= limit[1] && size.z != 0 &&
           size.z <= limit[2];
}

std::size_t argument_bytes(const KernelRecord &kernel) {
    if (kernel.parameter_count == 0) {
        return 0;
    }
    const Parameter &last = kernel.parameters[kernel.parameter_count - 1];
    return last.offset + last.size;
}

std::vector<std::byte> gather(const KernelRecord &kernel, void **pointers) {
    std::vector<std::byte> arguments(argument_bytes(kernel));
    for (std::size_t index = 0; index < kernel.parameter_count; ++index) {
        require(pointers != nullptr && pointers[index] != nullptr);
        const Parameter &parameter = kernel.parameters[index];
        std::memcpy(&arguments[parameter.offset], pointers[index], parameter.size);
    }
    return arguments;
}

std::vector<std::byte> take_packed(const KernelRecord &kernel, void **extra) {
    const std::byte *buffer = nullptr;
    const std::size_t *size = nullptr;
    for (; to_address(extra[0]) != CU_LAUNCH_PARAM_END_AS_INT; extra += 2) {
        if (to_address(extra[0]) == CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT) {
            buffer = static_cast<const std::byte *>(extra[1]);
        } else {
            require(to_address(extra[0]) == CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT);
            size = static_cast<const std::size_t *>(extra[1]);
        }
    }
    const std::size_t needed = argument_bytes(kernel);
    require(needed == 0 || (buffer != nullptr && size != nullptr && *size == needed));
    return {buffer, buffer + needed};
}

void require_room_for_all_blocks(const Device &device, const CUlaunchConfig &config) {
    require(device.attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH) != 0,
            CUDA_ERROR_NOT_SUPPORTED);
    const std::uint64_t threads = config.blockDimX * config.blockDimY * config.blockDimZ;
    const auto each = std::min<std::uint64_t>(
        {max_blocks_per_multiprocessor,
         device.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / threads,
         max_shared_bytes / std::max(config.sharedMemBytes, 1U)});
    require(std::uint64_t{config.gridDimX} * config.gridDimY * config.gridDimZ <=
                each * device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
}

void require_whole_clusters(const Device &device, const CUlaunchConfig &config, Triple cluster) {
    require(device.attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0, CUDA_ERROR_NOT_SUPPORTED);
    constexpr unsigned most = max_blocks_per_cluster;
    require(fits(cluster, {most, most, most}) && cluster.x * cluster.y * cluster.z <= most &&
                config.gridDimX % cluster.x == 0 && config.gridDimY % cluster.y == 0 &&
                config.gridDimZ % cluster.z == 0,
            CUDA_ERROR_INVALID_CLUSTER_SIZE);
}

// An attribute changes what is refused, and not how the threads run.
void check_attributes(const Device &device, const CUlaunchConfig &config) {
    require(config.attrs != nullptr || config.numAttrs == 0);
    for (unsigned index = 0; index < config.numAttrs; ++index) {
        const CUlaunchAttribute &attribute = config.attrs[index];
        if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
            const auto &size = attribute.value.clusterDim;
            require_whole_clusters(device, config, {size.x, size.y, size.z});
        } else if (attribute.id != CU_LAUNCH_ATTRIBUTE_COOPERATIVE) {
            require(attribute.id == CU_LAUNCH_ATTRIBUTE_IGNORE, CUDA_ERROR_NOT_SUPPORTED);
        } else if (attribute.value.cooperative != 0) {
            require_room_for_all_blocks(device, config);
        }
    }
}

} // namespace

CUresult api::cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                             unsigned block_x, unsigned block_y, unsigned block_z,
                             unsigned shared_bytes, CUstream stream_handle, void **pointers,
                             void **extra) {
    const CUlaunchConfig config{grid_x,  grid_y,       grid_z,        block_x, block_y,
                                block_z, shared_bytes, stream_handle, nullptr, 0};
    return api::cuLaunchKernelEx(&config, handle, pointers, extra);
}

CUresult api::cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction handle, void **pointers,
                               void **extra) {
    require(config != nullptr);
    Stream &stream = stream_for_work(config->hStream);
    const Function &function = function_for(handle);
    require(function.context.id == stream.context().id, CUDA_ERROR_INVALID_HANDLE);

    const Triple grid{config->gridDimX, config->gridDimY, config->gridDimZ};
    const Triple block{config->blockDimX, config->blockDimY, config->blockDimZ};
    require(fits(grid, max_grid_size) && fits(block, max_block_size));
    require(block.x * block.y * block.z <= max_threads_per_block);
    require(config->sharedMemBytes <= function.shared_bytes_limit);
    require(pointers == nullptr || extra == nullptr);
    check_attributes(*function.context.device, *config);

    std::vector<std::byte> arguments = extra != nullptr ? take_packed(*function.kernel, extra)
                                                        : gather(*function.kernel, pointers);
    return pace(
        submit(stream, std::make_shared<KernelRun>(handle, grid, block, std::move(arguments))));
}

} // namespace gpumem::sim
