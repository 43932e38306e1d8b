// Copies between a buffer and the caller's memory, each by the route that suits it.
#pragma once

#include "transfer/part.h"

namespace gpumem {

/// With a null stream, it blocks.
void write(const Part &destination, const void *source, Stream *stream);

void read(const Part &source, void *destination);

} // namespace gpumem
