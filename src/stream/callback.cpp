#include "stream/callback.h"

#include "base/process.h"

namespace gpumem {
namespace {

thread_local int callbacks_running = 0;

struct Running {
    Running() noexcept { ++callbacks_running; }
    Running(const Running &) = delete;
    Running &operator=(const Running &) = delete;
    ~Running() { --callbacks_running; }
};

struct StreamCallback final : CallbackTask {
    using CallbackTask::CallbackTask;
    ~StreamCallback() override {
        if (mark.timeline != nullptr) {
            ++mark.timeline->callbacks_run;
        }
    }

    bool is_ready() override { return mark.has_ended(); }
    PlaceInLine place_in_line() const noexcept override { return mark.place_in_line(); }

    Mark mark{};
};

} // namespace

CallbackTask::CallbackTask(std::shared_ptr<Device> device, gpumem_callback_t callback,
                           void *user_data)
    : device_(std::move(device)), callback_(callback), user_data_(user_data) {
    Worker::callbacks().start();
}

void CallbackTask::run() {
    deferring_errors([this] { device_->probe(); });
    ContextGuard context(device_->driver());
    if (device_->status() != GPUMEM_ERROR_CONTEXT_LOST) {
        context.enter(device_->raw_context());
    }
    const ReleaseScope::Hidden no_scope;
    const Running running;
    callback_(user_data_, device_->status());
}

bool is_in_callback() noexcept {
    return callbacks_running != 0 || Worker::callbacks().is_this_thread();
}

void add_stream_callback(TimelineSet &timelines, Stream &stream, gpumem_callback_t callback,
                         void *user_data) {
    auto task = std::make_unique<StreamCallback>(timelines.device(), callback, user_data);
    stream.refuse_if_recording("a callback");
    task->mark = stream.declare({});
    ++task->mark.timeline->callbacks_accepted;
    Worker::callbacks().post(std::move(task));
}

void wait_with_callbacks(std::span<Timeline *const> timelines, const Deadline &deadline,
                         const std::function<void()> &wait) {
    SmallVector<std::pair<const Timeline *, uint64_t>, 4> awaited;
    for (const Timeline *timeline : timelines) {
        const uint64_t accepted = timeline->callbacks_accepted;
        if (timeline->callbacks_run < accepted && !Worker::callbacks().is_this_thread()) {
            awaited.emplace_back(timeline, accepted);
        }
    }
    const auto have_run = [&] {
        process::require_running();
        return std::all_of(awaited.begin(), awaited.end(), [](const auto &entry) {
            return entry.first->callbacks_run >= entry.second;
        });
    };
    try {
        wait();
    } catch (const Error &error) {
        if (error.ends_all_work() && deadline.is_never()) {
            deadline.poll_until(have_run);
        }
        throw;
    }
    deadline.poll_until(have_run);
}

} // namespace gpumem
