#include "api/call.h"

namespace gpumem::api {
gpumem_status_t report_current_error() noexcept {
    const Error error = Error::current();
    set_last_error(error);
    return error.status();
}

gpumem_status_t queue_current_error() noexcept {
    const Error error = Error::current();
    queue_error(error);
    return error.status();
}

/// Not noexcept: a release callback may end its thread, as Python's do during its shutdown.
gpumem_status_t free_and_release(void (*close_and_wait)(void *handle), void *handle) {
    if (handle == nullptr || !process::is_running()) {
        note_skipped_free(handle);
        return GPUMEM_SUCCESS;
    }
    DeferredErrorCatcher errors;
    ReleaseScope releases;
    Error failure;
    try {
        close_and_wait(handle);
    } catch (...) {
        failure = Error::current();
    }
    if (failure.status() != GPUMEM_ERROR_INTERRUPTED) {
        releases.finish();
    }
    return call([&] {
        if (failure.status() != GPUMEM_SUCCESS) {
            throw Error(failure);
        }
        errors.throw_if_any();
    });
}

} // namespace gpumem::api
