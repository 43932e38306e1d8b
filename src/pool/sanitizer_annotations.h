// Tells compute-sanitizer, through NVTX, which parts of a pool's memory are in use. It accepts only
// whole cuMemAlloc allocations as pools, so under it the pool uses slabs.
#pragma once

#include "base/range.h"

namespace gpumem::sanitizer_annotations {

/// From now on, only the announced blocks of it may be touched.
void add_slab(Range slab);
void remove_slab(Range slab) noexcept;

/// These do nothing for a block that lies in no announced slab.
void add_block(Range block, const char *label) noexcept;
void remove_block(Range block) noexcept;

} // namespace gpumem::sanitizer_annotations
