// The one list of the driver entry points that gpumem uses.
#pragma once

// X(name, version, need): the symbol is asked for at `version`, and has that version's PFN_ type.
// A missing `optional` one is left null and turns off only its feature.
#define GPUMEM_DRIVER_ENTRY_POINTS(X)                                                              \
    X(cuInit, 2000, required)                                                                      \
    X(cuDriverGetVersion, 2020, required)                                                          \
    X(cuGetErrorName, 6000, required)                                                              \
    X(cuGetErrorString, 6000, required)                                                            \
    X(cuDeviceGetCount, 2000, required)                                                            \
    X(cuDeviceGet, 2000, required)                                                                 \
    X(cuDeviceGetName, 2000, required)                                                             \
    X(cuDeviceGetUuid, 11040, required)                                                            \
    X(cuDeviceTotalMem, 3020, required)                                                            \
    X(cuDeviceGetAttribute, 2000, required)                                                        \
    X(cuDevicePrimaryCtxRetain, 7000, required)                                                    \
    X(cuDevicePrimaryCtxRelease, 11000, required)                                                  \
    X(cuCtxGetCurrent, 4000, required)                                                             \
    X(cuCtxSetCurrent, 4000, required)                                                             \
    X(cuCtxPushCurrent, 4000, required)                                                            \
    X(cuCtxPopCurrent, 4000, required)                                                             \
    X(cuCtxGetId, 12000, required)                                                                 \
    X(cuThreadExchangeStreamCaptureMode, 10010, required)                                          \
    X(cuStreamCreateWithPriority, 5050, required)                                                  \
    X(cuStreamDestroy, 4000, required)                                                             \
    X(cuStreamGetPriority, 5050, required)                                                         \
    X(cuStreamGetCtx, 9020, required)                                                              \
    X(cuStreamIsCapturing, 10000, required)                                                        \
    X(cuStreamQuery, 2000, required)                                                               \
    X(cuStreamSynchronize, 2000, required)                                                         \
    X(cuStreamWaitEvent, 3020, required)                                                           \
    X(cuEventCreate, 2000, required)                                                               \
    X(cuEventDestroy, 4000, required)                                                              \
    X(cuEventRecord, 2000, required)                                                               \
    X(cuEventQuery, 2000, required)                                                                \
    X(cuEventSynchronize, 2000, required)                                                          \
    X(cuEventElapsedTime, 2000, required)                                                          \
    X(cuMemGetInfo, 3020, required)                                                                \
    X(cuMemAlloc, 3020, required)                                                                  \
    X(cuMemAllocManaged, 6000, optional)                                                           \
    X(cuMemFree, 3020, required)                                                                   \
    X(cuMemHostAlloc, 2020, required)                                                              \
    X(cuMemFreeHost, 2000, required)                                                               \
    X(cuMemGetAllocationGranularity, 10020, optional)                                              \
    X(cuMemAddressReserve, 10020, optional)                                                        \
    X(cuMemAddressFree, 10020, optional)                                                           \
    X(cuMemCreate, 10020, optional)                                                                \
    X(cuMemRelease, 10020, optional)                                                               \
    X(cuMemMap, 10020, optional)                                                                   \
    X(cuMemUnmap, 10020, optional)                                                                 \
    X(cuMemSetAccess, 10020, optional)                                                             \
    X(cuMemGetAddressRange, 3020, required)                                                        \
    X(cuPointerGetAttributes, 7000, required)                                                      \
    X(cuMemcpyAsync, 4000, required)                                                               \
    X(cuMemsetD8Async, 3020, required)                                                             \
    X(cuMemsetD16Async, 3020, required)                                                            \
    X(cuMemsetD32Async, 3020, required)                                                            \
    X(cuMemsetD2D32Async, 3020, required)                                                          \
    X(cuModuleLoadDataEx, 2010, required)                                                          \
    X(cuModuleUnload, 2000, required)                                                              \
    X(cuModuleGetFunction, 2000, required)                                                         \
    X(cuModuleGetGlobal, 3020, required)                                                           \
    X(cuFuncGetParamInfo, 12040, optional)                                                         \
    X(cuFuncSetAttribute, 9000, required)                                                          \
    X(cuLaunchKernel, 4000, required)                                                              \
    X(cuDeviceCanAccessPeer, 4000, required)                                                       \
    X(cuCtxEnablePeerAccess, 4000, required)                                                       \
    X(cuMemcpyPeerAsync, 4000, required)                                                           \
    X(cuMemPrefetchAsync, 8000, optional)                                                          \
    X(cuMemAdvise, 8000, optional)                                                                 \
    X(cuStreamBeginCapture, 10010, required)                                                       \
    X(cuStreamEndCapture, 10000, required)                                                         \
    X(cuGraphInstantiateWithFlags, 11040, required)                                                \
    X(cuGraphLaunch, 10000, required)                                                              \
    X(cuGraphExecDestroy, 10000, required)                                                         \
    X(cuGraphDestroy, 10000, required)
