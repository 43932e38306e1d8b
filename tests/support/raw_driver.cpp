#include "support/raw_driver.h"

#include <dlfcn.h>

#include <bit>

namespace gpumem::testing {
namespace {

void *entry_point(const char *name, int version) {
    const auto find =
        reinterpret_cast<PFN_cuGetProcAddress_v12000>(driver_symbol("cuGetProcAddress_v2"));
    void *function = nullptr;
    find(name, &function, version, CU_GET_PROC_ADDRESS_DEFAULT, nullptr);
    expect(function != nullptr, std::string("the driver lacks ") + name, OnFailure::stop);
    return function;
}

RawDriver load() {
    RawDriver driver{};
#define FIND(name, version)                                                                        \
    driver.name = reinterpret_cast<PFN_##name##_v##version>(entry_point(#name, version));
    GPUMEM_RAW_ENTRY_POINTS(FIND)
#undef FIND
    REQUIRE_CUDA(driver.cuInit(0));
    return driver;
}

} // namespace

const RawDriver &cuda() {
    static const RawDriver driver = load();
    return driver;
}

void *driver_symbol(const char *name) {
    gpumem_driver_info_t info{};
    info.struct_size = sizeof info;
    REQUIRE_OK(gpumem_driver_get_info(&info));
    void *library = dlopen(info.path, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library != nullptr ? dlsym(library, name) : nullptr;
    expect(symbol != nullptr, std::string(info.path) + " lacks " + name, OnFailure::stop);
    return symbol;
}

void require_cuda(const Place &place, CUresult result) {
    expect(result == CUDA_SUCCESS,
           std::string(place.file) + ":" + std::to_string(place.line) + ": " + place.expression +
               "\ngave CUresult " + std::to_string(result),
           OnFailure::stop);
}

CUcontext current_context() {
    CUcontext context = nullptr;
    REQUIRE_CUDA(cuda().cuCtxGetCurrent(&context));
    return context;
}

CUdeviceptr device_pointer(const void *address) {
    return std::bit_cast<CUdeviceptr>(address);
}

void *as_address(std::uint64_t number) {
    return std::bit_cast<void *>(number);
}

PrimaryContext::PrimaryContext() {
    CUcontext context = nullptr;
    REQUIRE_CUDA(cuda().cuDevicePrimaryCtxRetain(&context, 0));
    REQUIRE_CUDA(cuda().cuCtxPushCurrent(context));
}

PrimaryContext::~PrimaryContext() {
    CUcontext context = nullptr;
    cuda().cuCtxPopCurrent(&context);
    cuda().cuDevicePrimaryCtxRelease(0);
}

OwnContext make_own_context() {
    CUcontext context = nullptr;
    REQUIRE_CUDA(cuda().cuCtxCreate(&context, 0, 0));
    return {context, cuda().cuCtxDestroy};
}

RawStream make_raw_stream() {
    CUstream stream = nullptr;
    REQUIRE_CUDA(cuda().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return {stream, cuda().cuStreamDestroy};
}

RawEvent make_raw_event() {
    CUevent event = nullptr;
    REQUIRE_CUDA(cuda().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    return {event, cuda().cuEventDestroy};
}

RawMemory::RawMemory(std::size_t size, std::uint32_t value, std::uint32_t kind)
    : size_(size), kind_(kind) {
    if (kind == GPUMEM_MEMORY_PINNED) {
        void *address = nullptr;
        REQUIRE_CUDA(cuda().cuMemHostAlloc(&address, size, CU_MEMHOSTALLOC_DEVICEMAP));
        pointer_ = device_pointer(address);
    } else if (kind == GPUMEM_MEMORY_MANAGED) {
        REQUIRE_CUDA(cuda().cuMemAllocManaged(&pointer_, size, CU_MEM_ATTACH_GLOBAL));
    } else {
        REQUIRE_CUDA(cuda().cuMemAlloc(&pointer_, size));
    }
    REQUIRE_CUDA(cuda().cuMemsetD32Async(pointer_, value, size / sizeof value, nullptr));
    REQUIRE_CUDA(cuda().cuStreamSynchronize(nullptr));
}

RawMemory::~RawMemory() {
    const CUresult result =
        kind_ == GPUMEM_MEMORY_PINNED ? cuda().cuMemFreeHost(at()) : cuda().cuMemFree(pointer_);
    expect(result == CUDA_SUCCESS, "the owner's free gave CUresult " + std::to_string(result),
           OnFailure::carry_on);
}

Words RawMemory::words() const {
    Words result(size_ / sizeof(std::uint32_t));
    REQUIRE_CUDA(cuda().cuMemcpyAsync(device_pointer(result.data()), pointer_, size_, nullptr));
    REQUIRE_CUDA(cuda().cuStreamSynchronize(nullptr));
    return result;
}

} // namespace gpumem::testing
