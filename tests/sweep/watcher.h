// Stands in front of every function of gpumem.h, checks how each call fails, and tracks handles.
#pragma once

#include <span>

namespace gpumem::sweep {

// In the order of Plan::reached_functions.
std::span<const char *const> function_names();

// Opens libgpumem and looks the real functions up, so that each run need not.
void watch_functions();

// Frees the handles and pointers that the subject still holds, the oldest first.
void free_leftovers();

// Complains of any that a second free still finds.
void check_that_frees_consumed();

int failed_calls_since_strike();
int accepted_callbacks();

} // namespace gpumem::sweep
