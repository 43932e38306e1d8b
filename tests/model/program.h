// Runs one random program from its first context to its last free.
#pragma once

#include "model/actor.h"

namespace gpumem::testing::model {

struct Plan {
    // An odd seed has one thread, and an even one from two to four.
    std::uint64_t seed;
    std::uint64_t operations;
    // Lifts the rare operations, which only a GPU has to spare.
    unsigned least_weight = 0;
    // A kernel faults at a random step. Only for a child process.
    bool faults = false;
};

struct Tally {
    std::uint64_t operations = 0;
    std::uint64_t calls = 0;
    std::uint64_t compared_bytes = 0;
    std::set<std::string> succeeded;
};

// Adds to `tally`. On a failure it prints the seed, the step and the last calls, and gives false.
bool run_plan(const Neighbour &neighbour, const Plan &plan, Tally &tally);

} // namespace gpumem::testing::model
