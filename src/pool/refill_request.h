// What a pool asks of its pages and slabs.
#pragma once

#include "pool/locked_arenas.h"
#include "pool/reserved_bytes.h"

namespace gpumem {

/// Held for growing and shrinking a pool. A free never takes it.
using PoolMutex = Mutex<LockRank::resources>;

/// A request that its arena could not serve.
struct RefillRequest {
    Arena &arena;
    SizeClass size_class;
    const Request &request;
    PendingWork &inherited_work;
    /// Until the pool holds this much, new memory is better than taking idle memory from elsewhere.
    uint64_t budget;
    uint64_t limit;
};

} // namespace gpumem
