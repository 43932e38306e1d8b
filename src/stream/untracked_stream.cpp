#include "stream/untracked_stream.h"

namespace gpumem {

void UntrackedStream::forget() {
    const std::lock_guard lock(mutex_);
    if (stream_ && !stream_->device().is_dead()) {
        try {
            last_work_ = stream_->declare({});
        } catch (...) {
            // The stream's owner may be a destructor, which destroys it whatever this says.
            if (const gpumem_status_t status = Error::current().status();
                status != GPUMEM_ERROR_DRIVER && status != GPUMEM_ERROR_OUT_OF_HOST_MEMORY) {
                throw;
            }
            last_work_ = stream_->declare_after_failure({});
        }
    }
    stream_.reset();
}

void UntrackedStream::abandon() {
    const std::lock_guard lock(mutex_);
    is_abandoned_ = true;
    if (stream_) {
        stream_->disown();
    }
    stream_.reset();
}

bool UntrackedStream::is_captured() {
    const std::lock_guard lock(mutex_);
    return stream_ && !stream_->device().is_dead() && stream_->is_captured();
}

UntrackedWork::Permit UntrackedStream::permit_marking() {
    if (is_abandoned_) {
        return streams_.device_work()->permit_marking();
    }
    return {!streams_.captures().may_streams_join() && !is_captured(), nullptr};
}

void UntrackedStream::mark(MarkSet &out) {
    const std::lock_guard lock(mutex_);
    if (is_abandoned_) {
        streams_.device_work()->mark(out);
    } else if (stream_ && !stream_->device().is_dead()) {
        out.add(stream_->declare({}));
    } else if (last_work_) {
        out.add(*last_work_);
    }
}

void UntrackedStream::wait() {
    const std::lock_guard lock(mutex_);
    if (is_abandoned_) {
        streams_.device_work()->wait();
    } else if (stream_) {
        stream_->wait(Deadline::never());
    } else if (last_work_) {
        last_work_->wait(Deadline::never());
    }
}

void UntrackedStream::mark_after_failure(MarkSet &out) {
    const std::lock_guard lock(mutex_);
    if (is_abandoned_) {
        streams_.device_work()->mark_after_failure(out);
    } else if (stream_) {
        out.add(stream_->declare_after_failure({}));
    } else if (last_work_) {
        out.add(*last_work_);
    }
}

bool UntrackedStream::is_idle() {
    const std::lock_guard lock(mutex_);
    if (!stream_ || stream_->device().is_dead()) {
        return false;
    }
    Device &device = stream_->device();
    const DeviceScope scope(device);
    return device.check_done(device.driver().cuStreamQuery(stream_->raw()), "cuStreamQuery");
}

bool UntrackedStream::is_forgotten() {
    const std::lock_guard lock(mutex_);
    return !stream_;
}

bool UntrackedStream::is_over() {
    const std::lock_guard lock(mutex_);
    return !stream_ && !is_abandoned_ && (!last_work_ || last_work_->has_ended());
}

} // namespace gpumem
