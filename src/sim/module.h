// Loaded modules, and their kernels and globals.
#pragma once

#include "sim/context.h"
#include "sim/module_image.h"

namespace gpumem::sim {

struct Function {
    Context context;
    std::shared_ptr<const ModuleImage> image;
    const gpumem_sim::KernelRecord *kernel;
    unsigned shared_bytes_limit = default_shared_bytes;
};

// Fails for a stale handle, or after a fault.
Function &function_for(CUfunction handle);

bool is_loaded(CUfunction handle);

// Their globals go with the context's other regions.
void drop_modules(const Context &context);

} // namespace gpumem::sim
