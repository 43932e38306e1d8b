#include "base/process.h"

#include "base/deadline.h"
#include "base/error.h"

#include <cstdlib>
#include <pthread.h>

namespace gpumem::process {
namespace {

// Long enough for the driver to destroy a context, and bounded in case it waits for a kernel.
constexpr auto longest_exit_delay = std::chrono::seconds(2);

std::atomic<int> background_work{0};
thread_local int own_background_work = 0;

void on_exit() {
    gpumem_status_t running = GPUMEM_SUCCESS;
    if (!detail::status.compare_exchange_strong(running, GPUMEM_ERROR_EXITING)) {
        return;
    }
    const auto give_up = std::chrono::steady_clock::now() + longest_exit_delay;
    Backoff backoff;
    // A callback may be the one that calls exit.
    while (background_work.fetch_add(0) > own_background_work &&
           std::chrono::steady_clock::now() < give_up) {
        backoff.pause();
    }
}

} // namespace

void detail::throw_not_running() {
    if (status.load() == GPUMEM_ERROR_FORKED) {
        throw Error::literal(GPUMEM_ERROR_FORKED,
                             "this process was forked after CUDA had started, so it cannot use the "
                             "GPU; spawn a new process instead");
    }
    throw Error::literal(GPUMEM_ERROR_EXITING, "the process has begun to exit");
}

void watch_for_fork() {
    if (pthread_atfork(nullptr, nullptr, [] { detail::status = GPUMEM_ERROR_FORKED; }) != 0) {
        throw std::bad_alloc();
    }
}

void watch_for_exit() {
    if (std::atexit(on_exit) != 0) {
        throw std::bad_alloc();
    }
}

BackgroundWork::BackgroundWork() noexcept {
    ++background_work;
    ++own_background_work;
}

BackgroundWork::~BackgroundWork() {
    --own_background_work;
    --background_work;
}

} // namespace gpumem::process
