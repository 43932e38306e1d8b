#include "sim/errors.h"

#include "sim/api.h"
#include "sim/state.h"

#include <array>

namespace gpumem::sim {
namespace {

struct Error {
    int code;
    const char *name;
    const char *description;
    bool is_sticky = false;
};

constexpr bool sticky = true;

// By number, because an older cuda.h lacks some of the names.
constexpr std::array errors{
    Error{0, "CUDA_SUCCESS", "no error"},
    Error{1, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    Error{2, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    Error{3, "CUDA_ERROR_NOT_INITIALIZED", "the driver is not initialised"},
    Error{4, "CUDA_ERROR_DEINITIALIZED", "the driver is shutting down"},
    Error{34, "CUDA_ERROR_STUB_LIBRARY", "the driver is a stub library"},
    Error{46, "CUDA_ERROR_DEVICE_UNAVAILABLE", "the device is busy or unavailable"},
    Error{100, "CUDA_ERROR_NO_DEVICE", "there is no device"},
    Error{101, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    Error{200, "CUDA_ERROR_INVALID_IMAGE", "the module's image is invalid"},
    Error{201, "CUDA_ERROR_INVALID_CONTEXT", "invalid context"},
    Error{205, "CUDA_ERROR_MAP_FAILED", "mapping failed"},
    Error{206, "CUDA_ERROR_UNMAP_FAILED", "unmapping failed"},
    Error{208, "CUDA_ERROR_ALREADY_MAPPED", "already mapped"},
    Error{209, "CUDA_ERROR_NO_BINARY_FOR_GPU", "the module has no code for this device"},
    Error{211, "CUDA_ERROR_NOT_MAPPED", "not mapped"},
    Error{214, "CUDA_ERROR_ECC_UNCORRECTABLE", "uncorrectable memory error", sticky},
    Error{217, "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED", "these devices cannot reach each other"},
    Error{220, "CUDA_ERROR_NVLINK_UNCORRECTABLE", "uncorrectable link error", sticky},
    Error{218, "CUDA_ERROR_INVALID_PTX", "the PTX did not compile"},
    Error{221, "CUDA_ERROR_JIT_COMPILER_NOT_FOUND", "there is no PTX compiler"},
    Error{222, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION", "the PTX is too new for this driver"},
    Error{226, "CUDA_ERROR_CONTAINED", "a device error was contained", sticky},
    Error{300, "CUDA_ERROR_INVALID_SOURCE", "the kernel's source is invalid"},
    Error{301, "CUDA_ERROR_FILE_NOT_FOUND", "file not found"},
    Error{304, "CUDA_ERROR_OPERATING_SYSTEM", "a system call failed"},
    Error{400, "CUDA_ERROR_INVALID_HANDLE", "invalid resource handle"},
    Error{401, "CUDA_ERROR_ILLEGAL_STATE", "not allowed in the present state"},
    Error{500, "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
    Error{600, "CUDA_ERROR_NOT_READY", "the work has not finished"},
    Error{700, "CUDA_ERROR_ILLEGAL_ADDRESS", "an illegal memory access was encountered", sticky},
    Error{701, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", "the launch needs too many resources"},
    Error{702, "CUDA_ERROR_LAUNCH_TIMEOUT", "the kernel ran for too long", sticky},
    Error{704, "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED", "peer access is already enabled"},
    Error{708, "CUDA_ERROR_PRIMARY_CONTEXT_ACTIVE", "the primary context is already active"},
    Error{709, "CUDA_ERROR_CONTEXT_IS_DESTROYED", "the context is destroyed"},
    Error{710, "CUDA_ERROR_ASSERT", "a device-side assertion failed", sticky},
    Error{711, "CUDA_ERROR_TOO_MANY_PEERS", "no more peers can be given access"},
    Error{712, "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", "the range is already registered"},
    Error{713, "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED", "the range is not registered"},
    Error{714, "CUDA_ERROR_HARDWARE_STACK_ERROR", "a kernel's stack is corrupt", sticky},
    Error{715, "CUDA_ERROR_ILLEGAL_INSTRUCTION", "a kernel ran an illegal instruction", sticky},
    Error{716, "CUDA_ERROR_MISALIGNED_ADDRESS", "misaligned address", sticky},
    Error{717, "CUDA_ERROR_INVALID_ADDRESS_SPACE", "an access to the wrong address space", sticky},
    Error{718, "CUDA_ERROR_INVALID_PC", "invalid program counter", sticky},
    Error{719, "CUDA_ERROR_LAUNCH_FAILED", "unspecified launch failure", sticky},
    Error{721, "CUDA_ERROR_TENSOR_MEMORY_LEAK", "a kernel did not free its tensor memory", sticky},
    Error{800, "CUDA_ERROR_NOT_PERMITTED", "operation not permitted"},
    Error{801, "CUDA_ERROR_NOT_SUPPORTED", "operation not supported"},
    Error{802, "CUDA_ERROR_SYSTEM_NOT_READY", "the system is not ready"},
    Error{803, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "the driver and its kernel module differ"},
    Error{810, "CUDA_ERROR_MPS_CLIENT_TERMINATED", "the MPS server ended this client", sticky},
    Error{811, "CUDA_ERROR_CDP_NOT_SUPPORTED", "dynamic parallelism is not supported"},
    Error{900, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "not permitted during a capture"},
    Error{901, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "an earlier error ruined the capture"},
    Error{902, "CUDA_ERROR_STREAM_CAPTURE_MERGE", "two captures would be merged"},
    Error{903, "CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", "the capture began on another stream"},
    Error{904, "CUDA_ERROR_STREAM_CAPTURE_UNJOINED", "the capture has unjoined work"},
    Error{905, "CUDA_ERROR_STREAM_CAPTURE_ISOLATION", "a dependency would leave the capture"},
    Error{906, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT", "the legacy stream would wait for a capture"},
    Error{907, "CUDA_ERROR_CAPTURED_EVENT", "the event was recorded in a capture"},
    Error{908, "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", "the capture began on another thread"},
    Error{909, "CUDA_ERROR_TIMEOUT", "the wait timed out"},
    Error{911, "CUDA_ERROR_EXTERNAL_DEVICE", "a device outside CUDA failed", sticky},
    Error{999, "CUDA_ERROR_UNKNOWN", "unknown error"},
};

const Error *find_error(int code) {
    for (const Error &error : errors) {
        if (error.code == code) {
            return &error;
        }
    }
    return nullptr;
}

CUresult describe(CUresult code, const char *Error::*field, const char **text) {
    const Error *error = find_error(code);
    output(text) = error != nullptr ? error->*field : nullptr;
    return error != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

} // namespace

bool is_sticky(int code) {
    const Error *error = find_error(code);
    return error != nullptr && error->is_sticky;
}

CUresult api::cuGetErrorName(CUresult code, const char **text) {
    return describe(code, &Error::name, text);
}

CUresult api::cuGetErrorString(CUresult code, const char **text) {
    return describe(code, &Error::description, text);
}

} // namespace gpumem::sim
