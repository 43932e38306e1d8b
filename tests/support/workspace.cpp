#include "support/workspace.h"

#include "support/process.h"
#include "support/simulator.h"

#include <atomic>

namespace gpumem::testing {
namespace {

std::uint32_t word_count(gpumem_buffer_t buffer) {
    return info_of(buffer).size / sizeof(std::uint32_t);
}

} // namespace

gpumem_argument_t reads(gpumem_buffer_t buffer) {
    return {GPUMEM_ARGUMENT_BUFFER, GPUMEM_ACCESS_READ, buffer, nullptr, 0};
}

gpumem_argument_t writes(gpumem_buffer_t buffer) {
    return {GPUMEM_ARGUMENT_BUFFER, GPUMEM_ACCESS_READ_WRITE, buffer, nullptr, 0};
}

gpumem_argument_t indirect(gpumem_buffer_t buffer, std::uint32_t access) {
    return {GPUMEM_ARGUMENT_INDIRECT, access, buffer, nullptr, 0};
}

gpumem_status_t launch(gpumem_kernel_t kernel, gpumem_stream_t stream, const Arguments &arguments,
                       std::uint32_t threads) {
    auto options = sized<gpumem_launch_options_t>();
    options.block[0] = threads;
    options.stream = stream;
    return gpumem_kernel_launch(kernel, &options, arguments.data(), arguments.size());
}

std::uint32_t threads_for_data() {
    return on_simulator() ? 2 : 256;
}

std::string module_path() {
    if (on_simulator()) {
        return beside_executable("test_kernels.sim.so");
    }
    const bool cubin_fits = device_info().compute_major == 9;
    return beside_executable(cubin_fits ? "test_kernels.cubin" : "test_kernels.ptx");
}

Module load_module(gpumem_context_t context) {
    Module module;
    REQUIRE_OK(gpumem_module_load_file(context, module_path().c_str(), module.out()));
    return module;
}

Kernel get_kernel(gpumem_module_t module, const char *name) {
    Kernel kernel;
    REQUIRE_OK(gpumem_module_get_kernel(module, name, kernel.out()));
    return kernel;
}

Workspace::Workspace(std::uint64_t limit_bytes, std::int32_t device)
    : context(make_context(limit_bytes, device)), module(load_module(context)) {
    for (const char *name :
         {"nothing", "spin", "wait_for_flag", "add", "scale", "set_words", "increment_words",
          "copy_words", "write_marks", "check_marks", "advance_counter", "store_arguments",
          "store_dimensions", "write_to_address"}) {
        kernels[name] = get_kernel(module, name);
    }
}

Buffer Workspace::filled(std::uint32_t word, std::uint32_t kind, std::size_t size) const {
    Buffer buffer = make_buffer(context, size, kind);
    REQUIRE_OK(gpumem_buffer_fill(buffer, 0, size, &word, sizeof word));
    return buffer;
}

void Workspace::set_words(gpumem_stream_t stream, gpumem_buffer_t buffer,
                          std::uint32_t word) const {
    REQUIRE_OK(launch(kernel("set_words"), stream,
                      {writes(buffer), value(word_count(buffer)), value(word)},
                      threads_for_data()));
}

void Workspace::increment_words(gpumem_stream_t stream, gpumem_buffer_t buffer) const {
    REQUIRE_OK(launch(kernel("increment_words"), stream,
                      {writes(buffer), value(word_count(buffer))}, threads_for_data()));
}

void Workspace::copy_words(gpumem_stream_t stream, gpumem_buffer_t destination,
                           gpumem_buffer_t source) const {
    REQUIRE_OK(launch(kernel("copy_words"), stream,
                      {writes(destination), reads(source), value(word_count(source))},
                      threads_for_data()));
}

void Workspace::slow_down(gpumem_stream_t stream, std::uint64_t on_gpu) const {
    const std::uint64_t duration = on_simulator() ? 0 : on_gpu;
    REQUIRE_OK(launch(kernel("spin"), stream, {value(duration)}));
}

void Workspace::fault(gpumem_stream_t stream, gpumem_buffer_t buffer) const {
    expect(is_isolated(), "a fault would reach the other tests of this process", OnFailure::stop);
    const std::uint64_t unmapped_address = 16;
    const gpumem_status_t status =
        launch(kernel("write_to_address"), stream, {value(unmapped_address), indirect(buffer)});
    // The kernel may fault before its launch returns.
    REQUIRE_OK(status == GPUMEM_ERROR_DEVICE_FAULT ? GPUMEM_SUCCESS : status);
}

Gate::Gate(const Workspace &workspace, gpumem_stream_t stream)
    : flags_(make_buffer(workspace.context, Bytes(8, 0), GPUMEM_MEMORY_PINNED)),
      is_open_(static_cast<std::uint32_t *>(address_of(flags_))), gave_up_(is_open_ + 1) {
    const std::uint64_t limit = (on_simulator() ? 10'000 : 1'500) * millisecond;
    REQUIRE_OK(launch(workspace.kernel("wait_for_flag"), stream,
                      {writes(flags_), value(gave_up_), value(limit)}));
}

void Gate::open() {
    std::atomic_ref(*is_open_).store(1);
}

bool Gate::held() const {
    return std::atomic_ref(*gave_up_).load() == 0;
}

} // namespace gpumem::testing
