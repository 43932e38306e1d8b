// The simulator's controls. They are looked up in the driver that gpumem opened, so that a run on a
// GPU has no second driver in its process. They affect the whole process: use them in `isolated`.
#pragma once

#include "gpumem_sim.h"
#include "support/assertions.h"

namespace gpumem::testing {

// Reads GPUMEM_DRIVER, and does not start gpumem.
bool on_simulator();

struct Simulator {
    decltype(&gpumem_sim_reset) reset;
    decltype(&gpumem_sim_inject_fault) inject_fault;
    decltype(&gpumem_sim_fail_call) fail_call;
    decltype(&gpumem_sim_call_count) call_count;
    decltype(&gpumem_sim_get_counts) get_counts;

    gpumem_sim_counts_t counts(int device = -1) const;

    // The resources that are live, such as "2 streams, 1 pages", or "" if there are none.
    std::string live_resources() const;
};

const Simulator &simulator();

} // namespace gpumem::testing

#define NEEDS_SIMULATOR()                                                                          \
    SKIP_UNLESS(::gpumem::testing::on_simulator(), "needs the simulator's controls")
#define NEEDS_GPU() SKIP_UNLESS(!::gpumem::testing::on_simulator(), "needs a GPU")
