// The wrappers that turn every error into a status.
#pragma once

#include "api/handles.h"
#include "base/error_store.h"
#include "base/process.h"

namespace gpumem::api {

/// Makes the exception being handled this thread's last error.
gpumem_status_t report_current_error() noexcept;

template <typename Body>
gpumem_status_t call(Body &&body) noexcept {
    try {
        process::require_running();
        body();
        return GPUMEM_SUCCESS;
    } catch (...) {
        return report_current_error();
    }
}

template <typename T>
T *require(T *pointer, const char *name) {
    if (pointer == nullptr) [[unlikely]] {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "`", name, "` is NULL");
    }
    return pointer;
}

/// A host pointer, which may be NULL if no bytes go through it.
template <typename T>
T *require_bytes(T *pointer, size_t size, const char *name) {
    return size == 0 ? pointer : require(pointer, name);
}

/// For a function with one output, which is zero unless `body` returns.
template <typename Output, typename Body>
gpumem_status_t produce(Output *out, Body &&body) noexcept {
    if (out != nullptr) {
        *out = Output();
    }
    return call([&] {
        require(out, "out");
        *out = body();
    });
}

template <typename Pointer>
gpumem_status_t free_blocking(Pointer pointer) noexcept {
    if (pointer == nullptr || !process::is_running()) {
        return GPUMEM_SUCCESS;
    }
    return call([&] {
        const ReleaseScope releases;
        close(pointer)->wait(Deadline::never());
    });
}

template <typename Pointer>
gpumem_status_t free_async(Pointer pointer) noexcept {
    if (pointer == nullptr || !process::is_running()) [[unlikely]] {
        return GPUMEM_SUCCESS;
    }
    try {
        return close(pointer)->device().status();
    } catch (...) {
        const Error error = Error::current();
        defer_error(error);
        return error.status();
    }
}

} // namespace gpumem::api
