#include "sim/kernel_run.h"

#include "sim/fault_guard.h"

#include <algorithm>
#include <cstdio>
#include <thread>

namespace gpumem::sim {
namespace {

using gpumem_sim::Position;
using gpumem_sim::Triple;

constexpr unsigned longest_sleep = 1'000'000; // nanoseconds, as on a GPU

// False after the last index, which it turns back into the first.
bool advance(Triple &index, const Triple &size) {
    if (++index.x < size.x) {
        return true;
    }
    index.x = 0;
    if (++index.y < size.y) {
        return true;
    }
    index.y = 0;
    if (++index.z < size.z) {
        return true;
    }
    index.z = 0;
    return false;
}

const Position *position() {
    return static_cast<const Position *>(FaultGuard::current()->work_state);
}

long long read_clock() {
    FaultGuard::current()->stop_if_cancelled();
    return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

void sleep_briefly(unsigned nanoseconds) {
    std::this_thread::sleep_for(std::chrono::nanoseconds(std::min(nanoseconds, longest_sleep)));
    FaultGuard::current()->stop_if_cancelled();
}

void trap() {
    FaultGuard::current()->abandon(CUDA_ERROR_LAUNCH_FAILED);
}

// The driver prints a failed assertion too.
void fail_assertion(const char *condition, const char *file, unsigned line) {
    const Triple &block = position()->block;
    const Triple &thread = position()->thread;
    std::fprintf(stderr, "%s:%u: block: [%u,%u,%u], thread: [%u,%u,%u] Assertion `%s` failed.\n",
                 file, line, block.x, block.y, block.z, thread.x, thread.y, thread.z, condition);
    FaultGuard::current()->abandon(CUDA_ERROR_ASSERT);
}

} // namespace

KernelRun::KernelRun(CUfunction function, Triple grid_size, Triple block_size,
                     std::vector<std::byte> arguments)
    : function_(function), image_(function_for(function).image),
      kernel_(function_for(function).kernel), grid_size_(grid_size), block_size_(block_size),
      arguments_(std::move(arguments)) {}

// A graph can outlive the module of its kernel.
CUresult KernelRun::check(std::uint64_t /*queued*/) const {
    return is_loaded(function_) ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_INSTRUCTION;
}

void KernelRun::run() const {
    FaultGuard &guard = *FaultGuard::current();
    Position now{{0, 0, 0}, {0, 0, 0}, block_size_, grid_size_};
    guard.work_state = &now;
    const std::byte *arguments = arguments_.data();
    do {
        guard.stop_if_cancelled();
        do {
            kernel_->run_thread(arguments);
        } while (advance(now.thread, block_size_));
    } while (advance(now.block, grid_size_));
    guard.work_state = nullptr;
}

const gpumem_sim::Services &kernel_services() {
    static constexpr gpumem_sim::Services services{position, read_clock, sleep_briefly, trap,
                                                   fail_assertion};
    return services;
}

} // namespace gpumem::sim
