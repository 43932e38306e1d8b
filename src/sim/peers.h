// Peer access: which devices have a path between them, and which contexts use it.
#pragma once

#include "sim/regions.h"

namespace gpumem::sim {

bool has_peer_path(const Device &one, const Device &other);

// The devices that cuCtxEnablePeerAccess has let into the context's allocations.
Accessors peers_of(const Context &owner);

// Ends the access that the context gave, and the access that it had.
void drop_peer_access(const Context &context);

} // namespace gpumem::sim
