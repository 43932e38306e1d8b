// Turns the crash of a kernel into a CUresult.
//
// The handlers for SIGSEGV and its like are installed only while work is running. Test frameworks
// and language runtimes swap in their own at other times, and never meet ours.
#pragma once

#include "sim/operation.h"

#include <pthread.h>

#include <csetjmp>
#include <csignal>

namespace gpumem::sim {

// One for each worker, made on its thread.
class FaultGuard {
public:
    FaultGuard();
    FaultGuard(const FaultGuard &) = delete;
    FaultGuard &operator=(const FaultGuard &) = delete;

    // The calling thread's guard, or null if it is not a worker. Safe in a signal handler.
    static FaultGuard *current();

    // These three need the state lock. Claim before each run: the program may have displaced us.
    void claim_signals();
    void release_signals();
    void interrupt(); // from another thread, for cancelled work that never checks

    CUresult run(const Work &work, const std::atomic<bool> &cancelled);

    // These are for the running work, on its own thread.
    [[noreturn]] void abandon(CUresult result);
    void stop_if_cancelled();
    const void *work_state = nullptr;

    // False if the signal has nothing to do with the simulator.
    bool handle(int signal, const siginfo_t &info);

private:
    pthread_t thread_ = pthread_self();
    std::vector<std::byte> signal_stack_;
    bool claimed_ = false;
    bool interrupted_ = false;

    sigjmp_buf escape_{};
    const std::atomic<bool> *volatile cancelled_ = nullptr; // null outside `run`
    volatile CUresult result_ = CUDA_SUCCESS;
};

} // namespace gpumem::sim
