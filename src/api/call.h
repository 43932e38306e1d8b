// The wrappers that turn every error into a status.
#pragma once

#include "api/handles.h"
#include "base/error_store.h"
#include "base/process.h"
#include "context/skipped_frees.h"

namespace gpumem::api {

/// Makes the exception being handled this thread's last error.
gpumem_status_t report_current_error() noexcept;
/// Keeps it for gpumem_deferred_error_take instead.
gpumem_status_t queue_current_error() noexcept;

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

template <typename T>
void require_array(const T *first, size_t count, const char *name) {
    require_bytes(first, count, name);
    if (count > PTRDIFF_MAX / sizeof(T)) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "`count` is ", count, ", more than an array can hold");
    }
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

/// For a call that releases things: the first error among the releases is its error too.
template <typename Body>
gpumem_status_t call_releasing(Body &&body) noexcept {
    return call([&] {
        DeferredErrorCatcher errors;
        body();
        errors.throw_if_any();
    });
}

/// Finishes the releases that `close_and_wait` sets off, whether or not it throws.
gpumem_status_t free_and_release(void (*close_and_wait)(void *handle), void *handle);

template <typename Pointer>
gpumem_status_t free_blocking(Pointer pointer) {
    return free_and_release(
        [](void *handle) {
            const auto object = close(static_cast<Pointer>(handle));
            if constexpr (requires { object->finish(); }) {
                object->finish();
            } else {
                object->wait(Deadline::interruptible());
            }
        },
        pointer);
}

/// For destructors: leaves the last error alone. `body` returns the fault that is known.
template <typename Body>
gpumem_status_t free_quietly(const void *subject, Body &&body) noexcept {
    if (subject == nullptr || !process::is_running()) [[unlikely]] {
        note_skipped_free(subject);
        return GPUMEM_SUCCESS;
    }
    try {
        return body();
    } catch (...) {
        return queue_current_error();
    }
}

template <typename Pointer>
gpumem_status_t free_async(Pointer pointer) noexcept {
    return free_quietly(pointer, [pointer] { return close(pointer)->device().status(); });
}

} // namespace gpumem::api
