// Which step of a run fails, and what the run tells its parent.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace gpumem::sweep {

enum class Failure {
    driver,     // one driver call gives CUDA_ERROR_UNKNOWN
    shortage,   // one of the calls that take memory gives CUDA_ERROR_OUT_OF_MEMORY
    fault,      // the device faults just before a driver call
    host,       // one host allocation, or the start of one thread, is refused
    exhaustion, // so is every later one
    outage      // every driver call from one on gives CUDA_ERROR_UNKNOWN, until `end_outage`
};

constexpr std::array failure_names{"driver", "shortage", "fault", "host", "exhaustion", "outage"};

// In memory that a run shares with its parent.
struct Plan {
    Failure failure = Failure::driver;
    std::uint64_t nth = 0; // 0 in a clean run
    int device = 0;

    std::array<std::atomic<std::uint64_t>, failure_names.size()> steps{}; // by kind of failure
    std::atomic<bool> has_struck{false};
    std::atomic<const char *> struck_call{nullptr};
    std::atomic<bool> has_recovered{false};
    std::atomic<bool> has_passed{false};

    std::array<std::atomic<bool>, 256> reached_functions{};
    std::array<std::atomic<bool>, 256> reached_entry_points{};
};

// A process with no plan, such as the rescue's helper, sees no failures.
void arm(Plan &plan);
void disarm();
Plan &plan();
bool is_armed();

// Counts a step at which `failure` can happen, and says whether it does.
bool strikes(Failure failure, const char *call);

// The driver recovers, if its outage has begun. It also does after some hundred calls.
void end_outage();

} // namespace gpumem::sweep
