// The user's completion and release callbacks.
#pragma once

#include "base/worker.h"
#include "stream/stream.h"

#include <functional>

namespace gpumem {

/// A task that calls the user with the device's status, and with its context current.
class CallbackTask : public Task {
public:
    /// Starts the callback thread, so that an accepted callback is sure to run.
    CallbackTask(std::shared_ptr<Device> device, gpumem_callback_t callback, void *user_data);

    void run() final;

protected:
    Device &device() const noexcept { return *device_; }

private:
    std::shared_ptr<Device> device_;
    gpumem_callback_t callback_;
    void *user_data_;
};

/// Whether this thread is running one, or is the thread that runs most of them.
bool is_in_callback() noexcept;

/// Calls back once the work now on `stream` has ended.
void add_stream_callback(TimelineSet &timelines, Stream &stream, gpumem_callback_t callback,
                         void *user_data);

/// Runs `wait`, and then, also after a fault, waits for the callbacks that the timelines had before
/// it. So their `user_data` can go once a stream has been waited for. A callback itself skips that.
void wait_with_callbacks(std::span<Timeline *const> timelines, const Deadline &deadline,
                         const std::function<void()> &wait);

} // namespace gpumem
