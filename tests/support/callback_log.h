// Records the runs of a gpumem callback, which may come on another thread.
#pragma once

#include "support/assertions.h"

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

namespace gpumem::testing {

class CallbackLog {
public:
    // `action` runs inside each callback, before the run is recorded. It must not assert.
    explicit CallbackLog(std::function<void()> action = [] {}) : action_(std::move(action)) {}

    // The gpumem_callback_t, whose user data is the log.
    static void record(void *user_data, gpumem_status_t status) {
        auto &log = *static_cast<CallbackLog *>(user_data);
        log.action_();
        const std::lock_guard lock(log.mutex_);
        log.statuses_.push_back(status);
        log.changed_.notify_all();
    }

    // The statuses so far, once there are `count` or a time limit has passed.
    Statuses wait_for(std::size_t count) {
        std::unique_lock lock(mutex_);
        changed_.wait_for(lock, std::chrono::seconds(10),
                          [&] { return statuses_.size() >= count; });
        return statuses_;
    }

    Statuses so_far() { return wait_for(0); }

private:
    std::function<void()> action_;
    std::mutex mutex_;
    std::condition_variable changed_;
    Statuses statuses_;
};

} // namespace gpumem::testing
