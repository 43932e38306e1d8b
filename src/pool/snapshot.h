// What is live in a pool.
#pragma once

#include "pool/arena_set.h"

#include <string>

namespace gpumem {

struct LiveBlock {
    uint64_t address;
    uint64_t size;
    std::string label;
};

/// In the order of their addresses. Each arena is seen at one instant.
std::vector<LiveBlock> snapshot(ArenaSet &arenas);
/// The same for all its parts that are not paused.
std::vector<LiveBlock> snapshot(Pool &pool);

/// The labels that hold the most, as the end of a message. Empty if nothing is live.
std::string describe_largest(Pool &pool);

} // namespace gpumem
