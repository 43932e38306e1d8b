// What a pool asks of its pages and slabs.
#pragma once

#include "pool/ledger.h"
#include "pool/locked_arenas.h"

namespace gpumem {

/// A request that its arena could not serve.
struct Demand {
    Arena &arena;
    SizeClass size_class;
    const Request &request;
    PendingWork &heir;
    /// Until the pool holds this much, new memory is better than taking idle memory from elsewhere.
    uint64_t budget;
    uint64_t limit;
};

} // namespace gpumem
