// Hints about where managed memory should be.
#pragma once

#include "memory/buffer.h"

namespace gpumem {

void prefetch(const Buffer &buffer, int location, Stream &stream);
void advise(const Buffer &buffer, uint32_t advice, int location);

/// For a new buffer: takes back what its memory's earlier users advised.
void forget_advice(const Buffer &buffer);

} // namespace gpumem
