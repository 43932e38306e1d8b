#include "sweep/plan.h"

namespace gpumem::sweep {
namespace {

Plan *current_plan = nullptr;
std::atomic<bool> armed{false};

} // namespace

void arm(Plan &plan) {
    current_plan = &plan;
    armed = true;
}

void disarm() {
    armed = false;
}

Plan &plan() {
    return *current_plan;
}

bool is_armed() {
    return armed;
}

bool strikes(Failure failure, const char *call) {
    if (!armed) {
        return false;
    }
    // Relaxed, or the counter would order the threads and hide their races from TSan.
    const std::uint64_t step =
        plan().steps.at(static_cast<std::size_t>(failure)).fetch_add(1, std::memory_order_relaxed) +
        1;
    if (failure != plan().failure) {
        return false;
    }
    if (step == plan().nth) {
        plan().struck_call = call;
        plan().has_struck = true;
        return true;
    }
    return failure == Failure::exhaustion && plan().nth != 0 && step > plan().nth;
}

} // namespace gpumem::sweep
