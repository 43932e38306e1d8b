// Each device's first fatal error, for callers that hold no handle.
#pragma once

#include "base/error.h"

namespace gpumem::fault_registry {

/// Makes room for a device, so that `post` needs no memory.
void prepare(int device);

/// Keeps the error, unless the device has one.
void post(int device, const Error &error) noexcept;

/// Has the fault callback told of it, once.
void announce(int device) noexcept;

void clear(int device) noexcept;

/// An error whose status is success if the device has none.
Error read(int device) noexcept;

void set_callback(gpumem_fault_callback_t callback, void *user_data);

} // namespace gpumem::fault_registry
