// cuLaunchKernel: its limits, and its two ways of passing arguments.
#include "sim/api.h"
#include "sim/kernel_run.h"
#include "sim/stream.h"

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

} // namespace

CUresult api::cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                             unsigned block_x, unsigned block_y, unsigned block_z,
                             unsigned shared_bytes, CUstream stream_handle, void **pointers,
                             void **extra) {
    Stream &stream = stream_for_work(stream_handle);
    const Function &function = function_for(handle);
    require(function.context.id == stream.context().id, CUDA_ERROR_INVALID_HANDLE);

    const Triple grid{grid_x, grid_y, grid_z};
    const Triple block{block_x, block_y, block_z};
    require(fits(grid, max_grid_size) && fits(block, max_block_size));
    require(block_x * block_y * block_z <= max_threads_per_block);
    require(shared_bytes <= function.shared_bytes_limit);
    require(pointers == nullptr || extra == nullptr);

    std::vector<std::byte> arguments = extra != nullptr ? take_packed(*function.kernel, extra)
                                                        : gather(*function.kernel, pointers);
    return pace(
        submit(stream, std::make_shared<KernelRun>(handle, grid, block, std::move(arguments))));
}

} // namespace gpumem::sim
