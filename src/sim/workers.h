// The threads that run kernels and long copies. There is one for each that is running, so that a
// kernel which spins holds up nothing else. They are detached: exit does not wait for them.
#pragma once

#include "sim/operation.h"

namespace gpumem::sim {

// Runs the operation's work with no lock held, then calls `on_end` with the state lock held.
// False if no thread could be started.
bool run_on_worker(const OperationRef &operation, void (*on_end)(Operation &, CUresult));

// Waits until no cancelled work is still running. False if none was, and the lock was kept.
bool await_cancelled_work();

} // namespace gpumem::sim
