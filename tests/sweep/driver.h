// The driver that gpumem opens in a sweep: the simulator, with the plan's failure in front of it.
#pragma once

#include "driver/entry_points.h"
#include "sim/newer_cuda.h"

#include <span>

namespace gpumem::sweep {

#define GPUMEM_SWEPT_ENTRY_POINTS(X)                                                               \
    GPUMEM_DRIVER_ENTRY_POINTS(X)                                                                  \
    X(cuMemcpyBatchAsync, 13000, optional)

#define GPUMEM_DIRECT_ENTRY_POINTS(X)                                                              \
    GPUMEM_SWEPT_ENTRY_POINTS(X)                                                                   \
    X(cuCtxCreate, 3020, required)                                                                 \
    X(cuCtxDestroy, 4000, required)                                                                \
    X(cuDevicePrimaryCtxReset, 11000, required)

// The simulator itself, for the checks and for a subject that plays another library.
struct DirectDriver {
#define GPUMEM_DECLARE(name, version, need) PFN_##name##_v##version name;
    GPUMEM_DIRECT_ENTRY_POINTS(GPUMEM_DECLARE)
#undef GPUMEM_DECLARE
};

const DirectDriver &cuda();

// In the order of Plan::reached_entry_points.
std::span<const char *const> entry_point_names();

// gpumem's references to primary contexts, less those that it has tried to give back.
int references_held();

// Registrations of host memory, which the simulator does not count.
int registrations_held();

// The end of a context would hide a leaked stream or event. So each primary context that gpumem
// starts gets one more reference, as if from another library, until this is called.
void release_primary_contexts();

} // namespace gpumem::sweep
