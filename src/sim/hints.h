// The advice and prefetches that managed memory has been given. They are recorded, and move
// nothing.
#pragma once

#include "sim/state.h"

#include <map>
#include <set>

namespace gpumem::sim {

// A location is a device's ordinal, CU_DEVICE_CPU, or CU_DEVICE_INVALID for none.
struct Hints {
    bool read_mostly = false;
    int preferred_location = CU_DEVICE_INVALID;
    int last_prefetch = CU_DEVICE_INVALID;
    std::set<int> accessed_by;
};

// Each entry holds from its page up to the next entry's. Pages before the first have no hints.
using HintRuns = std::map<Address, Hints>;

} // namespace gpumem::sim
