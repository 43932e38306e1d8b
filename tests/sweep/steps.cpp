#include "sweep/steps.h"

#include "gpumem_sim.h"

#include <cstring>
#include <thread>

namespace gpumem::sweep {

gpumem_context_t make_context(gpumem_context_options_t options) {
    options.struct_size = sizeof options;
    gpumem_context_t context = nullptr;
    MUST(gpumem_context_create(&options, &context));
    MUST(gpumem_context_make_current(context));
    return context;
}

gpumem_stream_t make_stream(gpumem_context_t context) {
    gpumem_stream_t stream = nullptr;
    MUST(gpumem_stream_create(context, nullptr, &stream));
    return stream;
}

gpumem_buffer_t make_buffer(gpumem_context_t context, std::size_t size,
                            gpumem_buffer_options_t options) {
    options.struct_size = sizeof options;
    gpumem_buffer_t buffer = nullptr;
    MUST(gpumem_buffer_alloc(context, size, &options, &buffer));
    return buffer;
}

gpumem_buffer_t make_words(gpumem_context_t context, unsigned value, std::uint32_t kind) {
    const gpumem_buffer_options_t options{
        .struct_size = sizeof options, .kind = kind, .label = "a label that needs host memory"};
    const Words words(few_words, value);
    gpumem_buffer_t buffer = nullptr;
    MUST(gpumem_buffer_from_host(context, words.data(), few_bytes, &options, &buffer));
    return buffer;
}

gpumem_module_t load_module(gpumem_context_t context, const char *name) {
    const std::string path = GPUMEM_BUILD_FOLDER "/tests/" + std::string(name) + ".sim.so";
    gpumem_module_t module = nullptr;
    MUST(gpumem_module_load_file(context, path.c_str(), &module));
    return module;
}

gpumem_kernel_t get_kernel(gpumem_module_t module, const char *name) {
    gpumem_kernel_t kernel = nullptr;
    MUST(gpumem_module_get_kernel(module, name, &kernel));
    return kernel;
}

void fill_words(gpumem_buffer_t buffer, unsigned value, gpumem_stream_t stream,
                std::size_t offset) {
    MUST(gpumem_buffer_fill_async(buffer, offset, few_bytes, &value, sizeof value, stream));
}

void check_words(gpumem_buffer_t buffer, unsigned value, std::size_t offset) {
    Words words(few_words, ~value);
    MUST(gpumem_buffer_read(buffer, offset, words.data(), few_bytes));
    if (words != Words(few_words, value)) {
        complain("read words from %u to %u, where all should be %u", words.front(), words.back(),
                 value);
    }
}

gpumem_argument_t writes(gpumem_buffer_t buffer) {
    return {.kind = GPUMEM_ARGUMENT_BUFFER, .buffer = buffer};
}

gpumem_argument_t reads(gpumem_buffer_t buffer) {
    return {.kind = GPUMEM_ARGUMENT_BUFFER, .access = GPUMEM_ACCESS_READ, .buffer = buffer};
}

gpumem_status_t launch(gpumem_kernel_t kernel, gpumem_stream_t stream,
                       std::initializer_list<gpumem_argument_t> arguments, unsigned threads) {
    const gpumem_launch_options_t options{
        .struct_size = sizeof options, .block = {threads}, .stream = stream};
    return gpumem_kernel_launch(kernel, &options, arguments.begin(), arguments.size());
}

void launch_fault(gpumem_module_t module, gpumem_stream_t stream, gpumem_buffer_t victim) {
    gpumem_kernel_t kernel = get_kernel(module, "write_to_address");
    const gpumem_argument_t indirect{.kind = GPUMEM_ARGUMENT_INDIRECT, .buffer = victim};
    const std::uint64_t wild = 8;
    // Recovering from a failure may wait for the kernel, and so meet its fault.
    ONCE(launch(kernel, stream, {by_value(wild), indirect}));
}

unsigned *start_waiting_kernel(gpumem_context_t context, gpumem_stream_t stream) {
    gpumem_kernel_t kernel = get_kernel(load_module(context), "wait_for_flag");
    gpumem_buffer_t flag = make_words(context, 0, GPUMEM_MEMORY_PINNED);
    void *address = nullptr;
    MUST(gpumem_buffer_get_address(flag, &address));
    auto *words = static_cast<unsigned *>(address);
    const std::uint64_t limit_ns = plan().nth == 0 ? 60'000'000'000 : 2'000'000;
    MUST(launch(kernel, stream, {writes(flag), by_value(words + 1), by_value(limit_ns)}));
    gpumem_sim_start_work(0);
    return words;
}

void check_settled(const void *address, std::size_t size) {
    const std::string before(static_cast<const char *>(address), size);
    const CUresult result = cuda().cuCtxSynchronize();
    if (std::memcmp(before.data(), address, size) != 0) {
        complain("bytes changed after a wait had succeeded");
    }
    other(result);
}

gpumem_status_t on_new_thread(const std::function<gpumem_status_t()> &call) {
    gpumem_status_t status = GPUMEM_SUCCESS;
    std::thread([&] { status = call(); }).join();
    return status;
}

void other(CUresult result) {
    if (result == CUDA_ERROR_ILLEGAL_ADDRESS && plan().failure == Failure::fault) {
        finish();
    }
    if (result != CUDA_SUCCESS) {
        complain("another library's call gave %d", static_cast<int>(result));
    }
}

void start_other_library() {
    CUcontext context = nullptr;
    other(cuda().cuInit(0));
    other(cuda().cuDevicePrimaryCtxRetain(&context, 0));
    at_end([] { cuda().cuDevicePrimaryCtxRelease(0); });
    other(cuda().cuCtxSetCurrent(context));
}

CUstream make_other_stream() {
    CUstream stream = nullptr;
    other(cuda().cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0));
    at_end([stream] { cuda().cuStreamDestroy(stream); });
    return stream;
}

CUdeviceptr make_other_words(unsigned value) {
    CUdeviceptr address = 0;
    other(cuda().cuMemAlloc(&address, 2 * few_bytes));
    at_end([address] {
        const CUresult result = cuda().cuMemFree(address);
        CHECK(result == CUDA_SUCCESS || result == CUDA_ERROR_ILLEGAL_ADDRESS);
    });
    other(cuda().cuMemsetD32Async(address, value, 2 * few_words, CU_STREAM_LEGACY));
    other(cuda().cuStreamSynchronize(CU_STREAM_LEGACY));
    return address;
}

void check_other_words(CUdeviceptr address, unsigned value) {
    Words words(few_words, ~value);
    other(cuda().cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(words.data()), address, few_bytes,
                               CU_STREAM_LEGACY));
    CHECK(words == Words(few_words, value));
}

} // namespace gpumem::sweep
