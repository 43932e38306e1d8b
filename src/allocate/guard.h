// Buffers with room around them, for GPUMEM_DEBUG and compute-sanitizer.
#pragma once

#include "memory/buffer.h"

namespace gpumem {

/// Waits for the poison to be written. The request is for some bytes, and below the size limit.
Ref<Buffer> allocate_guarded(ContextMemory &context_memory, Pool &pool, Arena &arena,
                             const Request &request);

/// What debug mode does for a buffer that grows in place, and so has nothing around it.
void watch_growable(Buffer &root, uint64_t size);

} // namespace gpumem
