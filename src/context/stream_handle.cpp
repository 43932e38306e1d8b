#include "context/stream_handle.h"

#include "base/process.h"
#include "stream/callback.h"

namespace gpumem {

StreamHandle::~StreamHandle() {
    // Its raw handle may have been given to gpumem_pointer_alloc, and is about to be destroyed.
    // A borrowed stream lives on, and so do the pointers that depend on its order.
    if (owned_ && !owned_->is_borrowed() && owned_->is_exposed() && process::is_running()) {
        owned_->drop_capture();
        deferring_errors([this] { context_->context().forget_in_all_contexts(owned_->raw()); });
    }
}

void StreamHandle::wait(const Deadline &deadline) const {
    Timeline *timeline = stream_.tail().timeline;
    wait_with_callbacks({&timeline, 1}, deadline, [&] { stream_.wait(deadline); });
}

void StreamHandle::finish() const {
    stream_.drop_capture();
    wait(Deadline::never());
}

void StreamHandle::begin_capture() {
    if (!owned_) {
        fail(GPUMEM_ERROR_INVALID_STATE,
             "the default stream cannot be captured, as it also carries "
             "other callers' work: create a stream for the capture");
    }
    const auto capture = std::make_shared<Capture>();
    stream_.begin_capture(capture);
    const std::lock_guard lock(guard());
    capture_ = capture;
}

Ref<Graph> StreamHandle::end_capture() {
    const std::shared_ptr<Capture> ended = capture();
    const CapturedGraph captured = stream_.end_capture();
    if (!ended) {
        fail(GPUMEM_ERROR_INVALID_STATE, "the capture was ended while it was still beginning");
    }
    return make_ref<Graph>(context_, home_, captured, ended->take_contents());
}

std::shared_ptr<Capture> StreamHandle::capture() const {
    const std::lock_guard lock(guard());
    return stream_.is_recording() ? capture_.lock() : nullptr;
}

void StreamHandle::on_close() const noexcept {
    arena_.remove_handle();
    if (owned_) {
        arena_.claimed = false;
    }
}

} // namespace gpumem
