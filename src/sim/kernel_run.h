// A kernel as work: its threads one after another, and the built-in functions that they call.
#pragma once

#include "sim/module.h"
#include "sim/operation.h"

namespace gpumem::sim {

class KernelRun final : public Work {
public:
    KernelRun(CUfunction function, gpumem_sim::Triple grid_size, gpumem_sim::Triple block_size,
              std::vector<std::byte> arguments);

    CUresult check(std::uint64_t queued) const override;
    bool is_brief() const override { return false; }
    void run() const override;

private:
    CUfunction function_;
    std::shared_ptr<const ModuleImage> image_; // keeps the code loaded
    const gpumem_sim::KernelRecord *kernel_;
    gpumem_sim::Triple grid_size_;
    gpumem_sim::Triple block_size_;
    std::vector<std::byte> arguments_;
};

const gpumem_sim::Services &kernel_services();

} // namespace gpumem::sim
