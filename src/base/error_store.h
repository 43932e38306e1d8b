// Where errors wait for the caller: the thread's last one, and those that had no caller.
#pragma once

#include "base/error.h"

namespace gpumem {

const Error &last_error() noexcept;
void set_last_error(const Error &error) noexcept;

/// Keeps an error that cannot be returned. Fatal ones are dropped, as their device keeps them.
void defer_error(const Error &error) noexcept;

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
