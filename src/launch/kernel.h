// A function of a module, and its launches.
#pragma once

#include "launch/module.h"

#include <optional>

namespace gpumem {

struct LaunchShape {
    std::array<uint32_t, 3> grid;
    std::array<uint32_t, 3> block;
    size_t shared_bytes;
    std::optional<std::array<uint32_t, 3>> cluster;
    bool is_cooperative;

    bool needs_attributes() const noexcept { return cluster || is_cooperative; }
};

class Kernel {
public:
    static constexpr HandleType handle_type = HandleType::kernel;

    Kernel(Ref<Module> module, const char *name);

    ContextMemory &context_memory() const noexcept { return module_->context_memory(); }
    Device &device() const noexcept { return module_->device(); }
    CUfunction raw() const noexcept { return function_; }

    /// Throws UNSUPPORTED if the driver cannot tell.
    std::span<const uint32_t> parameter_sizes() const;

    void launch(Stream &stream, const LaunchShape &shape,
                std::span<const gpumem_argument_t> arguments);

    /// Waits for its launches, then reports any fault.
    void wait(const Deadline &deadline);

private:
    void read_parameter_sizes();
    void require_support(const LaunchShape &shape) const;
    CUresult enqueue_with_attributes(const LaunchShape &shape, CUstream stream,
                                     void **parameters) const;
    [[noreturn]] void throw_about(const Error &error) const;
    void check_launch(CUresult result, const LaunchShape &shape) const;

    Ref<Module> module_;
    const char *name_;
    CUfunction function_;
    std::optional<std::vector<uint32_t>> parameter_sizes_;
};

} // namespace gpumem
