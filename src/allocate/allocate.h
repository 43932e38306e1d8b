// The general allocation from one of the user's pools.
#pragma once

#include "memory/buffer.h"

namespace gpumem {

/// A plain block, or a guarded buffer if the diagnostics ask for that. Then it waits for the poison
/// to be written.
Ref<Buffer> allocate_from(ContextMemory &context_memory, Pool &pool, Arena &arena,
                          const Request &request);

/// A device buffer that can be resized up to `max_size` at the same address.
Ref<Buffer> allocate_growable(ContextMemory &context_memory, Arena &arena, Request request,
                              uint64_t max_size);

/// The same on whole pages that it shares with nothing. They are all taken at once, and zeroed on
/// `stream`, which may be null.
Ref<Buffer> allocate_on_own_pages(ContextMemory &context_memory, Arena &arena, Request request,
                                  uint64_t max_size, Stream *stream);

} // namespace gpumem
