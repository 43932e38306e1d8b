// Replaces operator new and pthread_create, to fail and to track those that libgpumem calls.
#pragma once

#include <string>

namespace gpumem::sweep {

// Call once, before any thread starts.
void watch_host_memory();

// The sizes of libgpumem's blocks that none of its variables or threads leads to, or "".
std::string unreachable_blocks();

// Loses a block as libgpumem might, to show that it is found.
void lose_block();

} // namespace gpumem::sweep
