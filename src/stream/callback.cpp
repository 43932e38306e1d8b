#include "stream/callback.h"

namespace gpumem {
namespace {

struct StreamCallback final : CallbackTask {
    using CallbackTask::CallbackTask;

    bool is_ready() override { return mark.has_ended(); }
    const void *order_key() const noexcept override { return mark.timeline; }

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
    callback_(user_data_, device_->status());
}

void add_stream_callback(TimelineSet &timelines, Stream &stream, gpumem_callback_t callback,
                         void *user_data) {
    auto task = std::make_unique<StreamCallback>(timelines.device(), callback, user_data);
    task->mark = stream.declare({});
    Worker::callbacks().post(std::move(task));
}

} // namespace gpumem
