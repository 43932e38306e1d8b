// The steps that many subjects share. Each checks its calls as MUST does.
#pragma once

#include "sweep/driver.h"
#include "sweep/subject.h"

namespace gpumem::sweep {

constexpr std::size_t mebibyte = std::size_t{1} << 20;
constexpr unsigned few_words = 64;
constexpr std::size_t few_bytes = few_words * sizeof(unsigned);

using Words = std::vector<unsigned>;

// It is made current, which spares each later call a push and a pop that other subjects sweep.
gpumem_context_t make_context(gpumem_context_options_t options = {});
gpumem_stream_t make_stream(gpumem_context_t context);
gpumem_buffer_t make_buffer(gpumem_context_t context, std::size_t size = few_bytes,
                            gpumem_buffer_options_t options = {});
gpumem_buffer_t make_words(gpumem_context_t context, unsigned value,
                           std::uint32_t kind = GPUMEM_MEMORY_DEVICE);
gpumem_module_t load_module(gpumem_context_t context, const char *name = "api/test_kernels");
gpumem_kernel_t get_kernel(gpumem_module_t module, const char *name);

// These are about `few_words` words at an offset.
void fill_words(gpumem_buffer_t buffer, unsigned value, gpumem_stream_t stream = nullptr,
                std::size_t offset = 0);
void check_words(gpumem_buffer_t buffer, unsigned value, std::size_t offset = 0);

gpumem_argument_t writes(gpumem_buffer_t buffer);
gpumem_argument_t reads(gpumem_buffer_t buffer);
template <typename Value>
gpumem_argument_t by_value(const Value &value) {
    return {.kind = GPUMEM_ARGUMENT_VALUE, .value = &value, .size = sizeof value};
}
gpumem_status_t launch(gpumem_kernel_t kernel, gpumem_stream_t stream,
                       std::initializer_list<gpumem_argument_t> arguments, unsigned threads = 1);

// Launches a kernel that faults once something waits for it.
void launch_fault(gpumem_module_t module, gpumem_stream_t stream, gpumem_buffer_t victim);

// Starts a kernel that waits until the first word of pinned memory is set. It counts in the second
// if it gives up, which it soon does in a run with a failure, since recovery may wait for it.
unsigned *start_waiting_kernel(gpumem_context_t context, gpumem_stream_t stream);

// For bytes that a wait has just covered. It runs all the work that the simulator still has, and
// they must stay as they are.
void check_settled(const void *address, std::size_t size);

gpumem_status_t on_new_thread(const std::function<gpumem_status_t()> &call);

// Another library's calls. Only a fault makes them fail, and then the subject finishes.
void other(CUresult result);
void start_other_library();
CUstream make_other_stream();
CUdeviceptr make_other_words(unsigned value);
void check_other_words(CUdeviceptr address, unsigned value);

} // namespace gpumem::sweep
