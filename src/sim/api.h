// The entry points that the simulator offers. To add one, list it here and define `api::name`.
#pragma once

#include "sim/newer_cuda.h"

#include <type_traits>

// X(name, version, replaced): the function has the PFN_ type of `version`. CUDA gave the name
// another signature in version `replaced`, or has not if that is 0.
#define GPUMEM_SIM_ENTRY_POINTS(X)                                                                 \
    X(cuInit, 2000, 0)                                                                             \
    X(cuDriverGetVersion, 2020, 0)                                                                 \
    X(cuGetErrorName, 6000, 0)                                                                     \
    X(cuGetErrorString, 6000, 0)                                                                   \
    X(cuDeviceGetCount, 2000, 0)                                                                   \
    X(cuDeviceGet, 2000, 0)                                                                        \
    X(cuDeviceGetName, 2000, 0)                                                                    \
    X(cuDeviceGetUuid, 11040, 0)                                                                   \
    X(cuDeviceTotalMem, 3020, 0)                                                                   \
    X(cuDeviceGetAttribute, 2000, 0)                                                               \
    X(cuDeviceCanAccessPeer, 4000, 0)                                                              \
    X(cuDevicePrimaryCtxRetain, 7000, 0)                                                           \
    X(cuDevicePrimaryCtxRelease, 11000, 0)                                                         \
    X(cuDevicePrimaryCtxReset, 11000, 0)                                                           \
    X(cuDevicePrimaryCtxGetState, 7000, 0)                                                         \
    X(cuCtxCreate, 3020, 11040)                                                                    \
    X(cuCtxDestroy, 4000, 0)                                                                       \
    X(cuCtxGetCurrent, 4000, 0)                                                                    \
    X(cuCtxSetCurrent, 4000, 0)                                                                    \
    X(cuCtxPushCurrent, 4000, 0)                                                                   \
    X(cuCtxPopCurrent, 4000, 0)                                                                    \
    X(cuCtxGetId, 12000, 0)                                                                        \
    X(cuCtxGetDevice, 2000, 13000)                                                                 \
    X(cuCtxGetStreamPriorityRange, 5050, 0)                                                        \
    X(cuCtxSynchronize, 2000, 13000)                                                               \
    X(cuCtxRecordEvent, 12050, 0)                                                                  \
    X(cuCtxWaitEvent, 12050, 0)                                                                    \
    X(cuCtxEnablePeerAccess, 4000, 0)                                                              \
    X(cuStreamCreate, 2000, 0)                                                                     \
    X(cuStreamCreateWithPriority, 5050, 0)                                                         \
    X(cuStreamDestroy, 4000, 0)                                                                    \
    X(cuStreamGetPriority, 5050, 0)                                                                \
    X(cuStreamGetFlags, 5050, 0)                                                                   \
    X(cuStreamGetCtx, 9020, 12050)                                                                 \
    X(cuStreamGetId, 12000, 0)                                                                     \
    X(cuStreamQuery, 2000, 0)                                                                      \
    X(cuStreamSynchronize, 2000, 0)                                                                \
    X(cuStreamWaitEvent, 3020, 0)                                                                  \
    X(cuStreamWriteValue32, 11070, 0)                                                              \
    X(cuThreadExchangeStreamCaptureMode, 10010, 0)                                                 \
    X(cuStreamBeginCapture, 10010, 0)                                                              \
    X(cuStreamEndCapture, 10000, 0)                                                                \
    X(cuStreamIsCapturing, 10000, 0)                                                               \
    X(cuGraphDestroy, 10000, 0)                                                                    \
    X(cuGraphInstantiateWithFlags, 11040, 0)                                                       \
    X(cuGraphLaunch, 10000, 0)                                                                     \
    X(cuGraphExecDestroy, 10000, 0)                                                                \
    X(cuEventCreate, 2000, 0)                                                                      \
    X(cuEventDestroy, 4000, 0)                                                                     \
    X(cuEventRecord, 2000, 0)                                                                      \
    X(cuEventQuery, 2000, 0)                                                                       \
    X(cuEventSynchronize, 2000, 0)                                                                 \
    X(cuEventElapsedTime, 2000, 0)                                                                 \
    X(cuMemGetInfo, 3020, 0)                                                                       \
    X(cuMemAlloc, 3020, 0)                                                                         \
    X(cuMemAllocManaged, 6000, 0)                                                                  \
    X(cuMemFree, 3020, 0)                                                                          \
    X(cuMemHostAlloc, 2020, 0)                                                                     \
    X(cuMemFreeHost, 2000, 0)                                                                      \
    X(cuMemHostRegister, 6050, 0)                                                                  \
    X(cuMemHostUnregister, 4000, 0)                                                                \
    X(cuMemGetAllocationGranularity, 10020, 0)                                                     \
    X(cuMemAddressReserve, 10020, 0)                                                               \
    X(cuMemAddressFree, 10020, 0)                                                                  \
    X(cuMemCreate, 10020, 0)                                                                       \
    X(cuMemRelease, 10020, 0)                                                                      \
    X(cuMemMap, 10020, 0)                                                                          \
    X(cuMemUnmap, 10020, 0)                                                                        \
    X(cuMemSetAccess, 10020, 0)                                                                    \
    X(cuMemExportToShareableHandle, 10020, 0)                                                      \
    X(cuMemImportFromShareableHandle, 10020, 0)                                                    \
    X(cuMemGetAddressRange, 3020, 0)                                                               \
    X(cuPointerGetAttributes, 7000, 0)                                                             \
    X(cuMemPrefetchAsync, 8000, 12020)                                                             \
    X(cuMemAdvise, 8000, 12020)                                                                    \
    X(cuMemRangeGetAttribute, 8000, 0)                                                             \
    X(cuMemcpyAsync, 4000, 0)                                                                      \
    X(cuMemcpyPeerAsync, 4000, 0)                                                                  \
    X(cuMemcpy3DAsync, 3020, 0)                                                                    \
    X(cuMemcpyBatchAsync, 13000, 0)                                                                \
    X(cuMemcpyHtoD, 3020, 0)                                                                       \
    X(cuMemcpyDtoH, 3020, 0)                                                                       \
    X(cuMemsetD8Async, 3020, 0)                                                                    \
    X(cuMemsetD16Async, 3020, 0)                                                                   \
    X(cuMemsetD32Async, 3020, 0)                                                                   \
    X(cuMemsetD2D32Async, 3020, 0)                                                                 \
    X(cuModuleLoadDataEx, 2010, 0)                                                                 \
    X(cuModuleUnload, 2000, 0)                                                                     \
    X(cuModuleGetFunction, 2000, 0)                                                                \
    X(cuModuleGetGlobal, 3020, 0)                                                                  \
    X(cuFuncGetParamInfo, 12040, 0)                                                                \
    X(cuFuncSetAttribute, 9000, 0)                                                                 \
    X(cuLaunchKernelEx, 11060, 0)                                                                  \
    X(cuLaunchKernel, 4000, 0)

// Each is called with the state lock held, and may throw a Failure in place of returning it.
namespace gpumem::sim::api {

#define GPUMEM_SIM_DECLARE(name, version, replaced)                                                \
    std::remove_pointer_t<PFN_##name##_v##version> name;
GPUMEM_SIM_ENTRY_POINTS(GPUMEM_SIM_DECLARE)
#undef GPUMEM_SIM_DECLARE

} // namespace gpumem::sim::api
