#include "sweep/plan.h"

namespace gpumem::sweep {
namespace {

constexpr std::uint64_t longest_outage = 300;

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
    if (plan().nth == 0 || step < plan().nth) {
        return false;
    }
    return failure == Failure::exhaustion || (failure == Failure::outage && !plan().has_recovered &&
                                              step < plan().nth + longest_outage);
}

void end_outage() {
    if (armed && plan().has_struck) {
        plan().has_recovered = true;
    }
}

} // namespace gpumem::sweep
