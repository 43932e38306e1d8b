// cuda.h, with the parts of later versions that the simulator offers, so that it is the same
// library whichever toolkit built it.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#if CUDA_VERSION < 12050
using PFN_cuCtxRecordEvent_v12050 = CUresult (*)(CUcontext, CUevent);
using PFN_cuCtxWaitEvent_v12050 = CUresult (*)(CUcontext, CUevent);
#endif

#if CUDA_VERSION < 12080
enum CUmemcpyFlags { CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE = 1 };

enum CUmemcpySrcAccessOrder : unsigned {
    CU_MEMCPY_SRC_ACCESS_ORDER_INVALID = 0,
    CU_MEMCPY_SRC_ACCESS_ORDER_STREAM = 1,
    CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL = 2,
    CU_MEMCPY_SRC_ACCESS_ORDER_ANY = 3,
};

struct CUmemcpyAttributes {
    CUmemcpySrcAccessOrder srcAccessOrder;
    CUmemLocation srcLocHint;
    CUmemLocation dstLocHint;
    unsigned flags;
};
#endif

#if CUDA_VERSION < 13000
using PFN_cuMemcpyBatchAsync_v13000 = CUresult (*)(CUdeviceptr *, CUdeviceptr *, size_t *, size_t,
                                                   CUmemcpyAttributes *, size_t *, size_t,
                                                   CUstream);
#endif
