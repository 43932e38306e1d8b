#include "sim/workers.h"

#include "sim/fault_guard.h"

#include <algorithm>
#include <list>
#include <system_error>
#include <thread>

namespace gpumem::sim {
namespace {

// How long cancelled work has to notice that by itself, before it is interrupted.
constexpr Clock::duration grace = std::chrono::milliseconds(100);

struct Job {
    OperationRef operation;
    WorkRef work; // a cancelled operation lets go of its own reference
    void (*on_end)(Operation &, CUresult);
    FaultGuard *guard = nullptr; // of the worker that took it
};

struct Workers {
    std::list<Job> waiting;
    std::list<Job> running;
    std::size_t asleep = 0;
    std::size_t looking = 0; // awake, and sure to look at `waiting` before they sleep
    std::condition_variable job_added;
    std::condition_variable job_ended;
};

Workers &workers() {
    return immortal<Workers>();
}

void run_next_job(FaultGuard &guard) {
    Workers &pool = workers();
    const auto job = pool.waiting.begin();
    pool.running.splice(pool.running.end(), pool.waiting, job);
    job->guard = &guard;
    --pool.looking;

    guard.claim_signals();
    CUresult result = CUDA_SUCCESS;
    {
        const Unlocked unlocked;
        result = guard.run(*job->work, job->operation->cancelled);
    }

    const Job ended = std::move(*job);
    pool.running.erase(job);
    ++pool.looking;
    pool.job_ended.notify_all();
    ended.on_end(*ended.operation, result);
}

[[noreturn]] void serve() {
    FaultGuard guard;
    Workers &pool = workers();
    std::unique_lock lock(state_lock());
    for (;;) {
        while (!pool.waiting.empty()) {
            run_next_job(guard);
        }
        guard.release_signals();
        --pool.looking;
        ++pool.asleep;
        pool.job_added.wait(lock);
        --pool.asleep;
        ++pool.looking;
    }
}

bool is_cancelled(const Job &job) {
    return job.operation->cancelled;
}

} // namespace

bool run_on_worker(const OperationRef &operation, void (*on_end)(Operation &, CUresult)) {
    Workers &pool = workers();
    if (pool.waiting.size() >= pool.looking + pool.asleep) {
        try {
            std::thread(serve).detach();
        } catch (const std::system_error &) {
            return false;
        }
        ++pool.looking;
    }
    pool.waiting.push_back({operation, operation->work, on_end});
    if (pool.waiting.size() > pool.looking) {
        pool.job_added.notify_one();
    }
    return true;
}

bool await_cancelled_work() {
    Workers &pool = workers();
    pool.waiting.remove_if(is_cancelled);
    const Clock::time_point deadline = Clock::now() + grace;
    bool waited = false;
    while (std::any_of(pool.running.begin(), pool.running.end(), is_cancelled)) {
        for (const Job &job : pool.running) {
            if (is_cancelled(job) && Clock::now() >= deadline) {
                job.guard->interrupt();
            }
        }
        await_signal(pool.job_ended, grace);
        waited = true;
    }
    return waited;
}

} // namespace gpumem::sim
