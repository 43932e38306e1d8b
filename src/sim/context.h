// Contexts, primary or not.
#pragma once

#include "sim/device.h"

namespace gpumem::sim {

// A plain value: resources keep a copy, and are dropped by `id` when their context ends.
struct Context {
    std::uint64_t id = 0;
    CUcontext handle = nullptr;
    Device *device = nullptr;

    void require_healthy() const { require_success(device->fault); }
};

// Fails if there is none, if it is destroyed, or if its device has faulted.
Context current_context();

// Fails unless the handle is that of an active context on a healthy device.
Context context_for(CUcontext handle);

// The device of the current context, faulted or not, or else device 0.
Device &likeliest_device();

// Drops all queued work, and ends every context.
void reset_contexts();

} // namespace gpumem::sim
