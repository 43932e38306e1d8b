#include "base/error.h"

#include <new>
#include <system_error>

namespace gpumem {

Error::Error(gpumem_status_t status, std::string message, int32_t driver_code)
    : status_(status), driver_code_(driver_code),
      owned_(std::make_shared<const std::string>(std::move(message))) {}

Error Error::literal(gpumem_status_t status, const char *message) noexcept {
    Error error;
    error.status_ = status;
    error.literal_ = message;
    return error;
}

Error Error::current() noexcept {
    try {
        try {
            throw;
        } catch (const Error &error) {
            return error;
        } catch (const std::bad_alloc &) {
            throw;
        } catch (const std::system_error &error) {
            return {GPUMEM_ERROR_OUT_OF_HOST_MEMORY,
                    text("the system refused a thread or another resource: ", error.what())};
        } catch (const std::exception &error) {
            return {GPUMEM_ERROR_INTERNAL, text("unexpected exception: ", error.what())};
        } catch (...) {
            return literal(GPUMEM_ERROR_INTERNAL, "unexpected exception of an unknown type");
        }
    } catch (...) {
        return literal(GPUMEM_ERROR_OUT_OF_HOST_MEMORY, "out of host memory");
    }
}

bool Error::is_fatal() const noexcept {
    return gpumem::is_fatal(status_);
}

Error Error::prefixed(std::string_view prefix) const {
    return {status_, text(prefix, what()), driver_code_};
}

bool is_fatal(gpumem_status_t status) noexcept {
    return status == GPUMEM_ERROR_DEVICE_FAULT || status == GPUMEM_ERROR_CONTEXT_LOST ||
           status == GPUMEM_ERROR_FORKED || status == GPUMEM_ERROR_EXITING;
}

const char *status_name(gpumem_status_t status) noexcept {
#define GPUMEM_NAME(constant)                                                                      \
    case constant:                                                                                 \
        return #constant
    switch (status) {
        GPUMEM_NAME(GPUMEM_SUCCESS);
        GPUMEM_NAME(GPUMEM_ERROR_INVALID_ARGUMENT);
        GPUMEM_NAME(GPUMEM_ERROR_INVALID_HANDLE);
        GPUMEM_NAME(GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
        GPUMEM_NAME(GPUMEM_ERROR_OUT_OF_HOST_MEMORY);
        GPUMEM_NAME(GPUMEM_ERROR_UNSUPPORTED);
        GPUMEM_NAME(GPUMEM_ERROR_NO_DRIVER);
        GPUMEM_NAME(GPUMEM_ERROR_UNUSABLE_DRIVER);
        GPUMEM_NAME(GPUMEM_ERROR_NO_DEVICE);
        GPUMEM_NAME(GPUMEM_ERROR_FORKED);
        GPUMEM_NAME(GPUMEM_ERROR_EXITING);
        GPUMEM_NAME(GPUMEM_ERROR_CONTEXT_LOST);
        GPUMEM_NAME(GPUMEM_ERROR_DEVICE_FAULT);
        GPUMEM_NAME(GPUMEM_ERROR_TIMEOUT);
        GPUMEM_NAME(GPUMEM_ERROR_OUT_OF_RANGE);
        GPUMEM_NAME(GPUMEM_ERROR_SIZE_MISMATCH);
        GPUMEM_NAME(GPUMEM_ERROR_READ_ONLY);
        GPUMEM_NAME(GPUMEM_ERROR_INVALID_STATE);
        GPUMEM_NAME(GPUMEM_ERROR_INVALID_MODULE);
        GPUMEM_NAME(GPUMEM_ERROR_NOT_FOUND);
        GPUMEM_NAME(GPUMEM_ERROR_IO);
        GPUMEM_NAME(GPUMEM_ERROR_DRIVER);
        GPUMEM_NAME(GPUMEM_ERROR_INTERNAL);
        GPUMEM_NAME(GPUMEM_ERROR_VERSION_MISMATCH);
        GPUMEM_NAME(GPUMEM_ERROR_HELPER_FAILED);
        GPUMEM_NAME(GPUMEM_ERROR_OUT_OF_BOUNDS_WRITE);
        GPUMEM_NAME(GPUMEM_ERROR_INTERRUPTED);
        GPUMEM_NAME(GPUMEM_ERROR_DISCONNECTED);
        GPUMEM_NAME(GPUMEM_ERROR_INVALID_MESSAGE);
        GPUMEM_NAME(GPUMEM_ERROR_TORN);
    default:
        return "GPUMEM_UNKNOWN_STATUS";
    }
#undef GPUMEM_NAME
}

} // namespace gpumem
