// Watches this process's threads through /proc.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace gpumem::testing {

// Their thread ids.
std::vector<int> threads_named(const std::string &name);

// The thread's state and its counts of context switches. It changes whenever a sleeper runs.
std::string activity_of(int thread);

// Some sandboxes give only the state.
bool counts_context_switches();

// Whether a time comes when all of them are blocked and none wakes, as one that polls would.
bool fall_asleep(const std::vector<int> &threads);

// Whether `holds` comes true before a generous time limit.
bool eventually(const std::function<bool()> &holds);

} // namespace gpumem::testing
