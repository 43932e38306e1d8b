#include "base/error_store.h"

#include "base/immortal.h"
#include "base/lock_order.h"
#include "base/thread_exit.h"

#include <mutex>

namespace gpumem {
namespace {

thread_local DeferredErrorCatcher *innermost_catcher = nullptr;

Error &thread_error() noexcept {
    thread_local Immortal<Error> error;
    return *error;
}

void clear_thread_error() noexcept {
    thread_error() = Error();
}

/// A fixed ring, so that keeping an error needs no memory.
struct DeferredErrors {
    Mutex<LockRank::leaf> mutex;
    std::array<Error, 64> ring;
    size_t first = 0;
    size_t count = 0;
    uint64_t dropped = 0;
    Error last_dropped;
};

DeferredErrors &deferred_errors() noexcept {
    static Immortal<DeferredErrors> errors;
    return *errors;
}

} // namespace

const Error &last_error() noexcept {
    return thread_error();
}

void set_last_error(const Error &error) noexcept {
    thread_error() = error;
    run_at_thread_exit<clear_thread_error>();
}

DeferredErrorCatcher::DeferredErrorCatcher() noexcept
    : outer_(std::exchange(innermost_catcher, this)) {}

DeferredErrorCatcher::~DeferredErrorCatcher() {
    innermost_catcher = outer_;
    if (first_.status() != GPUMEM_SUCCESS) {
        queue_error(first_);
    }
}

void DeferredErrorCatcher::throw_if_any() {
    if (first_.status() != GPUMEM_SUCCESS) {
        throw std::exchange(first_, Error());
    }
}

void defer_error(const Error &error) noexcept {
    if (innermost_catcher != nullptr && innermost_catcher->first_.status() == GPUMEM_SUCCESS) {
        innermost_catcher->first_ = error;
    } else {
        queue_error(error);
    }
}

void queue_error(const Error &error) noexcept {
    if (error.is_fatal() || error.status() == GPUMEM_ERROR_INTERRUPTED) {
        return;
    }
    DeferredErrors &errors = deferred_errors();
    const std::lock_guard lock(errors.mutex);
    if (errors.count == errors.ring.size()) {
        ++errors.dropped;
        errors.last_dropped = error;
    } else {
        errors.ring[(errors.first + errors.count++) % errors.ring.size()] = error;
    }
}

Error take_deferred_error() {
    DeferredErrors &errors = deferred_errors();
    const std::lock_guard lock(errors.mutex);
    Error taken;
    if (errors.count != 0) {
        std::swap(taken, errors.ring[errors.first]);
        errors.first = (errors.first + 1) % errors.ring.size();
        --errors.count;
    } else if (errors.dropped != 0) {
        taken = errors.last_dropped.prefixed(
            text(errors.dropped, " more errors were not kept; the last was: "));
        errors.dropped = 0;
    }
    return taken;
}

} // namespace gpumem
