// Allocates a raw pointer for a context's handle.
#pragma once

#include "context/context.h"

namespace gpumem {

/// 0 for a size of 0.
uint64_t allocate_pointer(Handle context, const PointerRequest &request);

} // namespace gpumem
