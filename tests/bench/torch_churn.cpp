// The churn workload on whichever allocator PyTorch has. torch_workloads.py compiles and loads it.
#include "churn.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <cstdio>
#include <optional>

namespace {

/// Makes the calls that a tensor's storage makes.
struct TensorAllocator {
    using Block = c10::DataPtr;

    static Block allocate(size_t size) {
        return c10::cuda::CUDACachingAllocator::get()->allocate(size);
    }
    static void free(Block &block) { block.clear(); }
    static void finish() { c10::cuda::device_synchronize(); }
};

std::optional<bench::Churn<TensorAllocator>> churn;

} // namespace

/// Seconds for each step of one new round, or a negative number after printing why it failed.
extern "C" __attribute__((visibility("default"))) double churn_round(size_t steps) noexcept {
    try {
        if (!churn) {
            churn.emplace(TensorAllocator(), 1);
        }
        return churn->round(steps, [](const c10::DataPtr &) {});
    } catch (const std::exception &error) {
        static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
        return -1;
    }
}

/// Frees every block.
extern "C" __attribute__((visibility("default"))) void churn_end() noexcept {
    churn.reset();
}
