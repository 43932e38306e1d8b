// Buffers that change size.
#pragma once

#include "memory/buffer.h"

namespace gpumem {

/// A device buffer that can be resized up to `max_size` at the same address.
Ref<Buffer> allocate_growable(Home &home, Arena &arena, Request request, uint64_t max_size);

/// The caller holds the only reference to `buffer`. If this throws, nothing has changed.
void resize(Buffer &buffer, uint64_t size, Arena &arena, Stream &stream);

} // namespace gpumem
