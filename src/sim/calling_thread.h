// What CUDA keeps for each thread that calls it.
#pragma once

#include "sim/state.h"

#include <vector>

namespace gpumem::sim {

struct CallingThread {
    std::uint64_t id = next_serial();
    std::vector<CUcontext> context_stack;
    CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
};

CallingThread &calling_thread();

} // namespace gpumem::sim
