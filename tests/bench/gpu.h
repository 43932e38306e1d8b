// What every benchmark needs: gpumem objects that free themselves, and the raw driver.
#pragma once

#include <cstddef>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <gpumem.h>
#include <memory>
#include <stdexcept>
#include <string>

namespace bench {

struct OutOfDeviceMemory : std::runtime_error {
    using std::runtime_error::runtime_error;
};

[[noreturn]] void throw_status(gpumem_status_t status);
[[noreturn]] void throw_result(CUresult result);

inline void check(gpumem_status_t status) {
    if (status != GPUMEM_SUCCESS) {
        throw_status(status);
    }
}

inline void check(CUresult result) {
    if (result != CUDA_SUCCESS) {
        throw_result(result);
    }
}

struct Free {
    void operator()(gpumem_context_t handle) const { gpumem_context_free(handle); }
    void operator()(gpumem_stream_t handle) const { gpumem_stream_free(handle); }
    void operator()(gpumem_buffer_t handle) const { gpumem_buffer_free(handle); }
    void operator()(gpumem_module_t handle) const { gpumem_module_free(handle); }
    void operator()(gpumem_kernel_t handle) const { gpumem_kernel_free(handle); }
    void operator()(gpumem_event_t handle) const { gpumem_event_free(handle); }
    void operator()(gpumem_region_t handle) const { gpumem_region_free(handle); }
    void operator()(gpumem_heap_t handle) const { gpumem_heap_free(handle); }
    void operator()(gpumem_private_pool_t handle) const { gpumem_private_pool_free(handle); }
};

using Context = std::unique_ptr<gpumem_context, Free>;
using Stream = std::unique_ptr<gpumem_stream, Free>;
using Buffer = std::unique_ptr<gpumem_buffer, Free>;
using Kernel = std::unique_ptr<gpumem_kernel, Free>;

/// With default settings; a limit of 0 is the default too. It is made current, for the baselines.
Context make_context(uint64_t limit_bytes = 0);
/// A lower priority is more urgent.
Stream make_stream(const Context &context, int32_t priority = 0);
Buffer make_buffer(const Context &context, size_t size, uint32_t kind = GPUMEM_MEMORY_DEVICE);
Buffer make_slice(const Buffer &buffer, size_t offset, size_t size);
CUdeviceptr address_of(const Buffer &buffer);
inline constexpr const char *kernels_file = "bench_kernels.ptx";
Kernel load_kernel(const Context &context, const char *name, const char *file = kernels_file);
gpumem_buffer_options_t options_for(const Stream &stream);
gpumem_argument_t buffer_argument(gpumem_buffer_t buffer, uint32_t access);

#define BENCH_DRIVER_CALLS(X)                                                                      \
    X(cuCtxSetLimit, 3010)                                                                         \
    X(cuStreamCreate, 2000)                                                                        \
    X(cuStreamDestroy, 4000)                                                                       \
    X(cuStreamSynchronize, 2000)                                                                   \
    X(cuStreamWaitEvent, 3020)                                                                     \
    X(cuEventCreate, 2000)                                                                         \
    X(cuEventDestroy, 4000)                                                                        \
    X(cuEventRecord, 2000)                                                                         \
    X(cuMemAlloc, 3020)                                                                            \
    X(cuMemFree, 3020)                                                                             \
    X(cuMemHostAlloc, 2020)                                                                        \
    X(cuMemFreeHost, 2000)                                                                         \
    X(cuMemcpyHtoDAsync, 3020)                                                                     \
    X(cuMemcpyDtoHAsync, 3020)                                                                     \
    X(cuMemcpy3DAsync, 3020)                                                                       \
    X(cuMemPoolCreate, 11020)                                                                      \
    X(cuMemPoolDestroy, 11020)                                                                     \
    X(cuMemPoolSetAttribute, 11020)                                                                \
    X(cuMemPoolGetAttribute, 11020)                                                                \
    X(cuDeviceSetMemPool, 11020)                                                                   \
    X(cuMemAllocAsync, 11020)                                                                      \
    X(cuMemFreeAsync, 11020)                                                                       \
    X(cuModuleLoad, 2000)                                                                          \
    X(cuModuleUnload, 2000)                                                                        \
    X(cuModuleGetFunction, 2000)                                                                   \
    X(cuLaunchKernel, 4000)

struct RawDriver {
#define BENCH_DECLARE(name, version) PFN_##name##_v##version name;
    BENCH_DRIVER_CALLS(BENCH_DECLARE)
#undef BENCH_DECLARE
};

/// The same library that gpumem opened.
const RawDriver &raw();

struct RawFree {
    void operator()(CUstream stream) const { raw().cuStreamDestroy(stream); }
    void operator()(CUevent event) const { raw().cuEventDestroy(event); }
    void operator()(std::byte *pinned) const { raw().cuMemFreeHost(pinned); }
    void operator()(CUmemoryPool pool) const { raw().cuMemPoolDestroy(pool); }
    void operator()(CUmodule module) const { raw().cuModuleUnload(module); }
};

using RawStream = std::unique_ptr<CUstream_st, RawFree>;
using RawEvent = std::unique_ptr<CUevent_st, RawFree>;
using RawPinned = std::unique_ptr<std::byte, RawFree>;
using RawPool = std::unique_ptr<CUmemPoolHandle_st, RawFree>;

struct RawKernel {
    std::unique_ptr<CUmod_st, RawFree> module;
    CUfunction function;
};

RawStream make_raw_stream();
RawEvent make_raw_event();
RawPinned make_raw_pinned(size_t size);
/// An empty pool for cuMemAllocAsync, with its release threshold at the maximum.
RawPool make_raw_pool();
RawKernel load_raw_kernel(const char *name);

/// A file that the build put beside this program.
std::string built_file(const char *name);

} // namespace bench
