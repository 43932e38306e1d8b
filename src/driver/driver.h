// The CUDA driver, opened at first use. No driver call is made outside this table.
#pragma once

#include "base/error.h"
#include "driver/entry_points.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <string>

namespace gpumem {

struct Driver {
#define GPUMEM_DECLARE(name, version, need) PFN_##name##_v##version name = nullptr;
    GPUMEM_DRIVER_ENTRY_POINTS(GPUMEM_DECLARE)
#undef GPUMEM_DECLARE

    /// Null before CUDA 13. Declared by hand, since older headers lack it; `attributes` points at
    /// CUmemcpyAttributes.
    CUresult (*cuMemcpyBatchAsync)(CUdeviceptr *destinations, CUdeviceptr *sources, size_t *sizes,
                                   size_t count, void *attributes, size_t *attribute_starts,
                                   size_t attribute_count, CUstream stream) = nullptr;

    /// Null before CUDA 12.5, and declared by hand for the same reason.
    CUresult (*cuCtxRecordEvent)(CUcontext context, CUevent event) = nullptr;
    CUresult (*cuCtxWaitEvent)(CUcontext context, CUevent event) = nullptr;

    std::string path;
    int version = 0;
    bool has_no_device = false;

    /// The process's driver. A failure to open it is not remembered, so a later call tries again.
    static const Driver &load();

    /// Describes a failed call. `action` names it: an entry point, or a phrase.
    Error error(CUresult result, std::string_view action) const;

    /// For calls that concern no context. Device::check serves the others.
    void check(CUresult result, const char *action) const {
        if (result != CUDA_SUCCESS) {
            throw error(result, action);
        }
    }
};

/// Whether a code means that a kernel has ruined the process's use of the device.
bool is_sticky(CUresult result) noexcept;

} // namespace gpumem
