#include "launch/kernel.h"

#include "driver/device_query.h"
#include "launch/arguments.h"
#include "launch/capture.h"

#include <climits>

namespace gpumem {
namespace {

std::string describe(const std::array<uint32_t, 3> &sizes) {
    return text(sizes[0], "x", sizes[1], "x", sizes[2]);
}

/// Whether the driver found fault with a launch's shape.
bool is_refusal(CUresult result) noexcept {
    return result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES ||
           result == CUDA_ERROR_INVALID_CLUSTER_SIZE ||
           result == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
}

} // namespace

Kernel::Kernel(Ref<Module> module, const char *name)
    : module_(std::move(module)), name_(lasting_name(name)),
      function_(module_->code().find_function(name)) {
    if (device().driver().cuFuncGetParamInfo != nullptr) {
        read_parameter_sizes();
    }
}

void Kernel::read_parameter_sizes() {
    const DeviceScope scope(device());
    std::vector<uint32_t> sizes;
    for (;;) {
        size_t offset = 0;
        size_t size = 0;
        const CUresult result =
            device().driver().cuFuncGetParamInfo(function_, sizes.size(), &offset, &size);
        if (result == CUDA_ERROR_INVALID_VALUE) {
            break; // past the last parameter
        }
        device().check(result, "cuFuncGetParamInfo");
        sizes.push_back(static_cast<uint32_t>(size));
    }
    parameter_sizes_ = std::move(sizes);
}

std::span<const uint32_t> Kernel::parameter_sizes() const {
    if (!parameter_sizes_) {
        throw Error(GPUMEM_ERROR_UNSUPPORTED,
                    "drivers before CUDA 12.4 cannot tell the sizes of a kernel's parameters");
    }
    return *parameter_sizes_;
}

void Kernel::launch(Stream &stream, const LaunchShape &shape,
                    std::span<const gpumem_argument_t> arguments) try {
    Device &device = this->device();
    stream.require_device(device, "it");
    if (shape.shared_bytes > INT_MAX) {
        check_launch(CUDA_ERROR_INVALID_VALUE, shape);
    }
    if (shape.needs_attributes()) [[unlikely]] {
        require_support(shape);
    }
    Arguments checked(arguments, device);
    if (parameter_sizes_) {
        checked.check(*parameter_sizes_);
    }
    LoadedCode &code = module_->code();
    const size_t first_of_module = checked.uses().size();
    checked.uses().push_back(code.use_of(function_));
    const uint64_t globals_seen = code.add_global_uses(checked.uses());
    for (Use &use : std::span(checked.uses()).subspan(first_of_module)) {
        use.owner = module_.slot();
    }

    const std::string remark = diagnostics.debug ? checked.describe_pointers() : std::string();
    const Operation operation{name_,
                              {shape.grid[0], shape.grid[1], shape.grid[2], shape.block[0],
                               shape.block[1], shape.block[2]},
                              remark.empty() ? nullptr : remark.c_str()};
    stream.submit(operation, checked.uses(), [&](CUstream raw) {
        if (Recorder *recorder = stream.recorder()) [[unlikely]] {
            static_cast<Capture *>(recorder)->note_code(code);
            // Asked for ahead here, since a launch that the driver refuses may ruin the capture.
            if (shape.shared_bytes != 0) {
                check_launch(
                    code.allow_shared_memory(function_, static_cast<int>(shape.shared_bytes)),
                    shape);
            }
        }
        const Driver &driver = device.driver();
        const auto enqueue = [&] {
            if (shape.needs_attributes()) [[unlikely]] {
                return enqueue_with_attributes(shape, raw, checked.parameters());
            }
            return driver.cuLaunchKernel(function_, shape.grid[0], shape.grid[1], shape.grid[2],
                                         shape.block[0], shape.block[1], shape.block[2],
                                         static_cast<unsigned>(shape.shared_bytes), raw,
                                         checked.parameters(), nullptr);
        };
        CUresult result = enqueue();
        // More than 48 KiB of shared memory, static and dynamic together, must be asked for.
        if (is_refusal(result) && shape.shared_bytes != 0) [[unlikely]] {
            result = code.allow_shared_memory(function_, static_cast<int>(shape.shared_bytes));
            result = result == CUDA_SUCCESS ? enqueue() : result;
        }
        if (result != CUDA_SUCCESS) [[unlikely]] {
            check_launch(result, shape);
        }
    });
    // A variable that was first asked for during this launch may have missed it.
    if (code.globals_version() != globals_seen) [[unlikely]] {
        code.declare_launches_on_globals();
    }
} catch (const Error &error) {
    throw_about(error);
}

[[gnu::noinline]] void Kernel::require_support(const LaunchShape &shape) const {
    const auto require = [&](CUdevice_attribute attribute, const char *feature) {
        const Driver &driver = device().driver();
        if (driver.cuLaunchKernelEx == nullptr ||
            device_attribute(driver, device_at(driver, device().ordinal()), attribute) == 0) {
            fail(GPUMEM_ERROR_UNSUPPORTED, "this device or its driver has no ", feature);
        }
    };
    if (shape.is_cooperative) {
        require(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, "cooperative launches");
    }
    if (shape.cluster) {
        require(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, "clusters");
    }
}

[[gnu::noinline]] CUresult Kernel::enqueue_with_attributes(const LaunchShape &shape,
                                                           CUstream stream,
                                                           void **parameters) const {
    std::array<CUlaunchAttribute, 2> attributes{};
    unsigned count = 0;
    if (shape.is_cooperative) {
        attributes[count].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
        attributes[count++].value.cooperative = 1;
    }
    if (const auto &cluster = shape.cluster) {
        attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        attributes[count++].value.clusterDim = {(*cluster)[0], (*cluster)[1], (*cluster)[2]};
    }
    const CUlaunchConfig config{.gridDimX = shape.grid[0],
                                .gridDimY = shape.grid[1],
                                .gridDimZ = shape.grid[2],
                                .blockDimX = shape.block[0],
                                .blockDimY = shape.block[1],
                                .blockDimZ = shape.block[2],
                                .sharedMemBytes = static_cast<unsigned>(shape.shared_bytes),
                                .hStream = stream,
                                .attrs = attributes.data(),
                                .numAttrs = count};
    return device().driver().cuLaunchKernelEx(&config, function_, parameters, nullptr);
}

[[gnu::noinline]] void Kernel::throw_about(const Error &error) const {
    throw error.is_fatal() ? error : error.prefixed(text("cannot launch ", name_, ": "));
}

[[gnu::noinline]] void Kernel::check_launch(CUresult result, const LaunchShape &shape) const {
    if (is_refusal(result)) {
        throw Error(GPUMEM_ERROR_INVALID_ARGUMENT,
                    text("the device refuses a grid of ", describe(shape.grid), " blocks of ",
                         describe(shape.block), " threads with ", shape.shared_bytes,
                         " bytes of shared memory",
                         shape.cluster ? text(", in clusters of ", describe(*shape.cluster)) : "",
                         shape.is_cooperative ? ", all running at once" : ""),
                    result);
    }
    device().check(result, shape.needs_attributes() ? "cuLaunchKernelEx" : "cuLaunchKernel");
}

void Kernel::wait(const Deadline &deadline) {
    Use launches = module_->code().use_of(function_);
    launches.access = Access::write;
    launches.wait(deadline);
}

} // namespace gpumem
