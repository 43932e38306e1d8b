// The way in: finding entry points, and what happens before each call's own work.
#pragma once

#include "sim/state.h"

namespace gpumem::sim {

// In a child forked after cuInit, the state lock may be held for ever, and must not be taken.
bool is_forked_child();

// These take an entry point's name, or null for all of them, and fail for an unknown one.
std::uint64_t call_count(const char *name); // needs no lock
void plan_failure(const char *name, std::uint64_t nth, CUresult code, bool repeat);
void hide_entry_point(const char *name); // not null

// Forgets call counts and planned failures.
void reset_entry_points();

} // namespace gpumem::sim
