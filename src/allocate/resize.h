// Buffers that change size.
#pragma once

#include "memory/buffer.h"

namespace gpumem {

/// The caller holds the only reference to `buffer`. If this throws, nothing has changed.
void resize(Buffer &buffer, uint64_t size, Arena &arena, Stream &stream);

} // namespace gpumem
