// Where errors wait for the caller: the thread's last one, and those that had no caller.
#pragma once

#include "base/error.h"

namespace gpumem {

const Error &last_error() noexcept;
void set_last_error(const Error &error) noexcept;

/// Keeps an error until the user takes it. Fatal ones are dropped, as their device keeps them, and
/// so is an interruption, which the user asked for.
void queue_error(const Error &error) noexcept;

/// For an error in a release. The call that set the release off reports it if it can.
void defer_error(const Error &error) noexcept;

/// Lets a call hear of the first error that is deferred on its thread.
class DeferredErrorCatcher {
public:
    DeferredErrorCatcher() noexcept;
    DeferredErrorCatcher(const DeferredErrorCatcher &) = delete;
    DeferredErrorCatcher &operator=(const DeferredErrorCatcher &) = delete;
    /// Queues the error, unless it was thrown.
    ~DeferredErrorCatcher();

    void throw_if_any();

private:
    friend void defer_error(const Error &error) noexcept;

    DeferredErrorCatcher *outer_;
    Error first_;
};

/// The oldest deferred error, or one whose status is success.
Error take_deferred_error();

/// Runs a step of a release, which must go on whatever happens.
template <typename Step>
void deferring_errors(Step &&step) noexcept {
    try {
        step();
    } catch (...) {
        defer_error(Error::current());
    }
}

} // namespace gpumem
