// Direct access to the driver that gpumem opened, for tests that play another CUDA library.
#pragma once

#include "support/assertions.h"

#include <cuda.h>
#include <cudaTypedefs.h>

#include <memory>

namespace gpumem::testing {

#define GPUMEM_RAW_ENTRY_POINTS(X)                                                                 \
    X(cuInit, 2000)                                                                                \
    X(cuDevicePrimaryCtxRetain, 7000)                                                              \
    X(cuDevicePrimaryCtxRelease, 11000)                                                            \
    X(cuDevicePrimaryCtxReset, 11000)                                                              \
    X(cuDevicePrimaryCtxGetState, 7000)                                                            \
    X(cuCtxCreate, 3020)                                                                           \
    X(cuCtxDestroy, 4000)                                                                          \
    X(cuCtxGetCurrent, 4000)                                                                       \
    X(cuCtxSetCurrent, 4000)                                                                       \
    X(cuCtxPushCurrent, 4000)                                                                      \
    X(cuCtxPopCurrent, 4000)                                                                       \
    X(cuCtxSynchronize, 2000)                                                                      \
    X(cuStreamCreate, 2000)                                                                        \
    X(cuStreamDestroy, 4000)                                                                       \
    X(cuStreamQuery, 2000)                                                                         \
    X(cuStreamSynchronize, 2000)                                                                   \
    X(cuStreamBeginCapture, 10010)                                                                 \
    X(cuStreamEndCapture, 10000)                                                                   \
    X(cuThreadExchangeStreamCaptureMode, 10010)                                                    \
    X(cuGraphDestroy, 10000)                                                                       \
    X(cuEventCreate, 2000)                                                                         \
    X(cuEventDestroy, 4000)                                                                        \
    X(cuEventRecord, 2000)                                                                         \
    X(cuEventSynchronize, 2000)                                                                    \
    X(cuMemGetInfo, 3020)                                                                          \
    X(cuMemAlloc, 3020)                                                                            \
    X(cuMemAllocManaged, 6000)                                                                     \
    X(cuMemFree, 3020)                                                                             \
    X(cuMemAddressReserve, 10020)                                                                  \
    X(cuMemAddressFree, 10020)                                                                     \
    X(cuMemCreate, 10020)                                                                          \
    X(cuMemRelease, 10020)                                                                         \
    X(cuMemMap, 10020)                                                                             \
    X(cuMemUnmap, 10020)                                                                           \
    X(cuMemSetAccess, 10020)                                                                       \
    X(cuMemExportToShareableHandle, 10020)                                                         \
    X(cuMemHostAlloc, 2020)                                                                        \
    X(cuMemFreeHost, 2000)                                                                         \
    X(cuMemHostRegister, 6050)                                                                     \
    X(cuMemHostUnregister, 4000)                                                                   \
    X(cuMemRangeGetAttribute, 8000)                                                                \
    X(cuModuleGetFunction, 2000)                                                                   \
    X(cuLaunchKernel, 4000)                                                                        \
    X(cuMemcpyAsync, 4000)                                                                         \
    X(cuMemsetD32Async, 3020)

struct RawDriver {
#define GPUMEM_DECLARE(name, version) PFN_##name##_v##version name;
    GPUMEM_RAW_ENTRY_POINTS(GPUMEM_DECLARE)
#undef GPUMEM_DECLARE
};

const RawDriver &cuda();

// A symbol that the driver's library exports.
void *driver_symbol(const char *name);

void require_cuda(const Place &place, CUresult result);

CUcontext current_context();
CUdeviceptr device_pointer(const void *address);
void *as_address(std::uint64_t number);

// Holds device 0's primary context and makes it current, as the CUDA runtime does.
class PrimaryContext {
public:
    PrimaryContext();
    PrimaryContext(const PrimaryContext &) = delete;
    PrimaryContext &operator=(const PrimaryContext &) = delete;
    ~PrimaryContext();
};

// A context from cuCtxCreate, current on this thread while it lives.
using OwnContext = std::unique_ptr<CUctx_st, PFN_cuCtxDestroy_v4000>;
OwnContext make_own_context();

// These belong to the current context, which must outlive them.
using RawStream = std::unique_ptr<CUstream_st, PFN_cuStreamDestroy_v4000>;
using RawEvent = std::unique_ptr<CUevent_st, PFN_cuEventDestroy_v4000>;
RawStream make_raw_stream();
RawEvent make_raw_event();

// Memory of the current context, with every word set to `value`. The destructor checks that the
// driver still frees it.
class RawMemory {
public:
    RawMemory(std::size_t size, std::uint32_t value, std::uint32_t kind = GPUMEM_MEMORY_DEVICE);
    RawMemory(const RawMemory &) = delete;
    RawMemory &operator=(const RawMemory &) = delete;
    ~RawMemory();

    void *at(std::size_t offset = 0) const { return as_address(pointer_ + offset); }
    Words words() const;

private:
    CUdeviceptr pointer_ = 0;
    std::size_t size_;
    std::uint32_t kind_;
};

} // namespace gpumem::testing

#define REQUIRE_CUDA(call) ::gpumem::testing::require_cuda(GPUMEM_PLACE(#call), (call))
