// Copies between buffers, and to and from the caller's memory.
#pragma once

#include "transfer/part.h"

namespace gpumem {

// With a null stream, these block.
void write(const Part &destination, const void *source, Stream *stream);
void copy(const Part &destination, const Part &source, Stream *stream);

void read(const Part &source, void *destination);

} // namespace gpumem
