// Buffers that other code holds as raw pointers.
#pragma once

#include "memory/buffer.h"

namespace gpumem {

/// Trades the handle for a pointer. If it throws, the handle is still open.
uint64_t detach_buffer(Handle handle);

/// Takes a pointer back, as a buffer that has no handle yet.
Ref<Buffer> attach_buffer(uint64_t address, uint64_t size);

} // namespace gpumem
