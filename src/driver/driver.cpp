#include "driver/driver.h"

#include "base/descriptor.h"
#include "base/immortal.h"
#include "base/process.h"
#include "base/settings.h"

#include <dlfcn.h>

namespace gpumem {
namespace {

enum class Need { required, optional };

using GetProcAddress = PFN_cuGetProcAddress_v12000;

std::string chosen_path() {
    const std::string choice = read_setting("GPUMEM_DRIVER").value_or("libcuda.so.1");
    const std::string &folder = library_folder(); // asked for early, while its path still holds
    return is_word(choice, "sim") ? folder + "libgpumem_sim.so" : choice;
}

[[noreturn]] void refuse(const Driver &driver, std::string_view why, CUresult result) {
    throw Error(GPUMEM_ERROR_UNUSABLE_DRIVER, text("the CUDA driver ", driver.path, " ", why),
                result);
}

void *find_symbol(const Driver &driver, GetProcAddress lookup, const char *name, int version,
                  Need need) {
    void *symbol = nullptr;
    const CUresult result =
        lookup(name, &symbol, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
    if (result == CUDA_SUCCESS && symbol != nullptr) {
        return symbol;
    }
    if (result == CUDA_ERROR_STUB_LIBRARY) {
        refuse(driver, "is the toolkit's stub, which is only for linking", result);
    }
    if (need == Need::required) {
        refuse(driver, text("lacks ", name, "; a driver for CUDA 12.0 or later is needed"), result);
    }
    return nullptr;
}

void find_symbols(Driver &driver) {
    // Never closed: the driver leaves threads and exit handlers behind.
    void *library = dlopen(driver.path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
        fail(GPUMEM_ERROR_NO_DRIVER, "cannot open the CUDA driver: ", dlerror(),
             ". Install NVIDIA's driver, or set GPUMEM_DRIVER=sim to use the simulator");
    }
    const auto lookup = reinterpret_cast<GetProcAddress>(dlsym(library, "cuGetProcAddress_v2"));
    if (lookup == nullptr) {
        refuse(driver, "lacks cuGetProcAddress_v2; a driver for CUDA 12.0 or later is needed",
               CUDA_SUCCESS);
    }
#define GPUMEM_FIND(name, version, need)                                                           \
    driver.name = reinterpret_cast<PFN_##name##_v##version>(                                       \
        find_symbol(driver, lookup, #name, version, Need::need));
    GPUMEM_DRIVER_ENTRY_POINTS(GPUMEM_FIND)
#undef GPUMEM_FIND
    driver.cuCtxRecordEvent = reinterpret_cast<decltype(driver.cuCtxRecordEvent)>(
        find_symbol(driver, lookup, "cuCtxRecordEvent", 12050, Need::optional));
    driver.cuCtxWaitEvent = reinterpret_cast<decltype(driver.cuCtxWaitEvent)>(
        find_symbol(driver, lookup, "cuCtxWaitEvent", 12050, Need::optional));
    // Asked for at 13.0, a 12.8 driver would answer with its older signature.
    if (int version = 0; driver.cuDriverGetVersion(&version) == CUDA_SUCCESS && version >= 13000) {
        driver.cuMemcpyBatchAsync = reinterpret_cast<decltype(driver.cuMemcpyBatchAsync)>(
            find_symbol(driver, lookup, "cuMemcpyBatchAsync", 13000, Need::optional));
    }
}

Driver open_driver() {
    Driver driver;
    driver.path = chosen_path();
    find_symbols(driver);

    const CUresult started = driver.cuInit(0);
    driver.has_no_device = started == CUDA_ERROR_NO_DEVICE;
    if (started == CUDA_ERROR_NOT_INITIALIZED) {
        throw Error(GPUMEM_ERROR_FORKED,
                    "cuInit failed with CUDA_ERROR_NOT_INITIALIZED, as it does in a process that "
                    "was forked after CUDA had started; spawn a new process instead",
                    started);
    }
    if (started != CUDA_SUCCESS && !driver.has_no_device) {
        refuse(driver, text("does not start: ", driver.error(started, "cuInit").what()), started);
    }
    driver.check(driver.cuDriverGetVersion(&driver.version), "cuDriverGetVersion");
    process::watch_for_fork();
    process::watch_for_exit();
    return driver;
}

gpumem_status_t status_of(CUresult result) noexcept {
    switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
        return GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY;
    case CUDA_ERROR_DEINITIALIZED:
        return GPUMEM_ERROR_EXITING;
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_INVALID_DEVICE:
        return GPUMEM_ERROR_NO_DEVICE;
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
    case CUDA_ERROR_TOO_MANY_PEERS:
        return GPUMEM_ERROR_UNSUPPORTED;
    default:
        return is_sticky(result) ? GPUMEM_ERROR_DEVICE_FAULT : GPUMEM_ERROR_DRIVER;
    }
}

} // namespace

const Driver &Driver::load() {
    process::require_running();
    static const Immortal<Driver> driver(open_driver());
    return *driver;
}

Error Driver::error(CUresult result, std::string_view action) const {
    const char *name = nullptr;
    const char *description = nullptr;
    if (cuGetErrorName(result, &name) != CUDA_SUCCESS || name == nullptr) {
        name = "an unknown error";
    }
    if (cuGetErrorString(result, &description) != CUDA_SUCCESS || description == nullptr) {
        description = "no description";
    }
    const std::string cause = text(name, " (", static_cast<int>(result), "): ", description);
    if (is_sticky(result)) {
        return {GPUMEM_ERROR_DEVICE_FAULT,
                text("earlier work on the GPU faulted with ", cause, ". It was first seen by ",
                     action, ". Only a new process can use the device again"),
                result};
    }
    return {status_of(result), text(action, " failed with ", cause), result};
}

bool is_sticky(CUresult result) noexcept {
    // Numbers, because older headers lack the names of some.
    const int code = result;
    return code == 214 || code == 220 || code == 226 || code == 700 || code == 702 || code == 710 ||
           (code >= 714 && code <= 719) || code == 721 || code == 810 || code == 911;
}

} // namespace gpumem
