#include "gpu.h"

#include <dlfcn.h>
#include <filesystem>
#include <stdexcept>

namespace bench {
namespace {

RawDriver open_raw_driver() {
    gpumem_driver_info_t info{};
    info.struct_size = sizeof info;
    check(gpumem_driver_get_info(&info));
    const auto lookup = reinterpret_cast<PFN_cuGetProcAddress_v12000>(
        dlsym(dlopen(info.path, RTLD_NOW), "cuGetProcAddress_v2"));
    const auto find = [&](const char *name, int version) {
        void *symbol = nullptr;
        check(lookup(name, &symbol, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr));
        if (symbol == nullptr) {
            throw std::runtime_error(std::string("the benchmarks need a real driver, with ") +
                                     name);
        }
        return symbol;
    };
    RawDriver driver{};
#define BENCH_FIND(name, version)                                                                  \
    driver.name = reinterpret_cast<PFN_##name##_v##version>(find(#name, version));
    BENCH_DRIVER_CALLS(BENCH_FIND)
#undef BENCH_FIND
    return driver;
}

} // namespace

void throw_status(gpumem_status_t status) {
    const std::string message =
        std::string(gpumem_status_name(status)) + ": " + gpumem_last_error_message();
    if (status == GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY) {
        throw OutOfDeviceMemory(message);
    }
    throw std::runtime_error(message);
}

void throw_result(CUresult result) {
    throw std::runtime_error("the driver returned " + std::to_string(result));
}

Context make_context(uint64_t limit_bytes) {
    gpumem_context_options_t options{};
    options.struct_size = sizeof options;
    options.limit_bytes = limit_bytes;
    gpumem_context_t context = nullptr;
    check(gpumem_context_create(&options, &context));
    check(gpumem_context_make_current(context));
    return Context(context);
}

Stream make_stream(const Context &context, int32_t priority) {
    gpumem_stream_options_t options{};
    options.struct_size = sizeof options;
    options.priority = priority;
    gpumem_stream_t stream = nullptr;
    check(gpumem_stream_create(context.get(), &options, &stream));
    return Stream(stream);
}

Buffer make_buffer(const Context &context, size_t size, uint32_t kind) {
    gpumem_buffer_options_t options = options_for(nullptr);
    options.kind = kind;
    gpumem_buffer_t buffer = nullptr;
    check(gpumem_buffer_alloc(context.get(), size, &options, &buffer));
    return Buffer(buffer);
}

Buffer make_slice(const Buffer &buffer, size_t offset, size_t size) {
    gpumem_buffer_t slice = nullptr;
    check(gpumem_buffer_slice(buffer.get(), offset, size, &slice));
    return Buffer(slice);
}

CUdeviceptr address_of(const Buffer &buffer) {
    void *address = nullptr;
    check(gpumem_buffer_get_address(buffer.get(), &address));
    return reinterpret_cast<CUdeviceptr>(address);
}

Kernel load_kernel(const Context &context, const char *name, const char *file) {
    gpumem_module_t module = nullptr;
    check(gpumem_module_load_file(context.get(), built_file(file).c_str(), &module));
    const std::unique_ptr<gpumem_module, Free> owner(module);
    gpumem_kernel_t kernel = nullptr;
    check(gpumem_module_get_kernel(module, name, &kernel));
    return Kernel(kernel);
}

gpumem_buffer_options_t options_for(const Stream &stream) {
    gpumem_buffer_options_t options{};
    options.struct_size = sizeof options;
    options.stream = stream.get();
    return options;
}

gpumem_argument_t buffer_argument(gpumem_buffer_t buffer, uint32_t access) {
    return {GPUMEM_ARGUMENT_BUFFER, access, buffer, nullptr, 0};
}

const RawDriver &raw() {
    static const RawDriver driver = open_raw_driver();
    return driver;
}

RawStream make_raw_stream() {
    CUstream stream = nullptr;
    check(raw().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return RawStream(stream);
}

RawEvent make_raw_event() {
    CUevent event = nullptr;
    check(raw().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return RawEvent(event);
}

RawPinned make_raw_pinned(size_t size) {
    void *memory = nullptr;
    check(raw().cuMemHostAlloc(&memory, size, 0));
    return RawPinned(static_cast<std::byte *>(memory));
}

RawPool make_raw_pool() {
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemoryPool pool = nullptr;
    check(raw().cuMemPoolCreate(&pool, &properties));
    RawPool owner(pool);
    cuuint64_t keep_everything = UINT64_MAX;
    check(raw().cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_everything));
    check(raw().cuDeviceSetMemPool(0, pool));
    return owner;
}

RawKernel load_raw_kernel(const char *name) {
    CUmodule module = nullptr;
    check(raw().cuModuleLoad(&module, built_file(kernels_file).c_str()));
    RawKernel kernel{std::unique_ptr<CUmod_st, RawFree>(module), nullptr};
    check(raw().cuModuleGetFunction(&kernel.function, module, name));
    return kernel;
}

std::string built_file(const char *name) {
    return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

} // namespace bench
