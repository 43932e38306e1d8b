#include "sweep/driver.h"

#include "gpumem_sim.h"
#include "sweep/plan.h"

#include <dlfcn.h>

#include <cstring>

namespace gpumem::sweep {
namespace {

enum Index : std::size_t {
#define GPUMEM_INDEX(name, version, need) index_of_##name,
    GPUMEM_SWEPT_ENTRY_POINTS(GPUMEM_INDEX)
#undef GPUMEM_INDEX
        entry_point_count
};

#define GPUMEM_NAME(name, version, need) #name,
constexpr std::array<const char *, entry_point_count> names{GPUMEM_SWEPT_ENTRY_POINTS(GPUMEM_NAME)};
#undef GPUMEM_NAME

std::array<void *, entry_point_count> targets{};
std::atomic<int> references{0};
std::atomic<int> registrations{0};
std::array<std::atomic<bool>, 2> kept_contexts{};

PFN_cuGetProcAddress_v12000 simulators_lookup() {
    Dl_info simulator{};
    dladdr(reinterpret_cast<void *>(gpumem_sim_reset), &simulator);
    static const auto lookup = reinterpret_cast<PFN_cuGetProcAddress_v12000>(
        dlsym(dlopen(simulator.dli_fname, RTLD_NOW), "cuGetProcAddress_v2"));
    return lookup;
}

bool takes_memory(Index index) {
    switch (index) {
    case index_of_cuDevicePrimaryCtxRetain:
    case index_of_cuGraphInstantiateWithFlags:
    case index_of_cuMemAddressReserve:
    case index_of_cuMemAlloc:
    case index_of_cuMemAllocManaged:
    case index_of_cuMemCreate:
    case index_of_cuMemHostAlloc:
    case index_of_cuMemHostRegister:
    case index_of_cuMemMap:
    case index_of_cuMemSetAccess:
    case index_of_cuModuleLoadDataEx:
        return true;
    default:
        return false;
    }
}

CUresult planned_result(Index index) {
    if (!is_armed()) {
        return CUDA_SUCCESS;
    }
    plan().reached_entry_points[index].store(true, std::memory_order_relaxed);
    if (strikes(Failure::fault, names[index])) {
        gpumem_sim_inject_fault(plan().device, 0);
    }
    if (takes_memory(index) && strikes(Failure::shortage, names[index])) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    // A pool that is refused all addresses turns to slabs for good, as it is meant to.
    const bool is_out =
        index != index_of_cuMemAddressReserve && strikes(Failure::outage, names[index]);
    return strikes(Failure::driver, names[index]) || is_out ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

void note_retained(CUcontext *, CUdevice device) {
    ++references;
    if (CUcontext context = nullptr; is_armed() && !kept_contexts.at(device).exchange(true)) {
        cuda().cuDevicePrimaryCtxRetain(&context, device);
    }
}

template <Index index, typename... Arguments>
CUresult forward(Arguments... arguments) {
    CUresult result = planned_result(index);
    if (result == CUDA_SUCCESS) {
        result = reinterpret_cast<CUresult (*)(Arguments...)>(targets[index])(arguments...);
    }
    if constexpr (index == index_of_cuDevicePrimaryCtxRetain) {
        if (result == CUDA_SUCCESS) {
            note_retained(arguments...);
        }
    } else if constexpr (index == index_of_cuDevicePrimaryCtxRelease) {
        --references;
    } else if constexpr (index == index_of_cuMemHostRegister) {
        registrations += result == CUDA_SUCCESS ? 1 : 0;
    } else if constexpr (index == index_of_cuMemHostUnregister) {
        registrations -= result == CUDA_SUCCESS ? 1 : 0;
    }
    return result;
}

void *put_in_front(const char *name, void *target) {
#define GPUMEM_FORWARDER(name, version, need)                                                      \
    reinterpret_cast<void *>(static_cast<PFN_##name##_v##version>(forward<index_of_##name>)),
    static const std::array forwarders{GPUMEM_SWEPT_ENTRY_POINTS(GPUMEM_FORWARDER)};
#undef GPUMEM_FORWARDER
    for (std::size_t index = 0; index < entry_point_count; ++index) {
        if (std::strcmp(names[index], name) == 0) {
            targets[index] = target;
            return forwarders[index];
        }
    }
    return nullptr; // so that no call can go round the sweep
}

} // namespace

const DirectDriver &cuda() {
    static const DirectDriver driver = [lookup = simulators_lookup()] {
        DirectDriver found{};
#define GPUMEM_FIND(name, version, need)                                                           \
    lookup(#name, reinterpret_cast<void **>(&found.name), version, 0, nullptr);
        GPUMEM_DIRECT_ENTRY_POINTS(GPUMEM_FIND)
#undef GPUMEM_FIND
        return found;
    }();
    return driver;
}

std::span<const char *const> entry_point_names() {
    return names;
}

int references_held() {
    return references;
}

int registrations_held() {
    return registrations;
}

void release_primary_contexts() {
    for (CUdevice device = 0; device < static_cast<int>(kept_contexts.size()); ++device) {
        if (kept_contexts[device].exchange(false)) {
            cuda().cuDevicePrimaryCtxRelease(device);
        }
    }
}

} // namespace gpumem::sweep

// cuda.h declares this, and renames it cuGetProcAddress_v2.
CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *symbolStatus) {
    static const auto lookup = gpumem::sweep::simulators_lookup();
    const CUresult result = lookup(symbol, pfn, cudaVersion, flags, symbolStatus);
    if (result == CUDA_SUCCESS && *pfn != nullptr) {
        *pfn = gpumem::sweep::put_in_front(symbol, *pfn);
    }
    return result;
}
