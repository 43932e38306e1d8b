#include "stream/untracked_stream.h"

namespace gpumem {

bool UntrackedStream::try_serve(CUstream raw) {
    const std::lock_guard lock(mutex_);
    if (stream_ || (last_work_ && !last_work_->has_ended())) {
        return false;
    }
    stream_.emplace(streams_.timelines(), raw);
    raw_.store(raw, std::memory_order_release);
    return true;
}

void UntrackedStream::forget() {
    const std::lock_guard lock(mutex_);
    if (stream_ && !stream_->device().is_dead()) {
        last_work_ = stream_->declare({});
    }
    raw_ = nullptr;
    stream_.reset();
}

bool UntrackedStream::is_captured() {
    const std::lock_guard lock(mutex_);
    return stream_ && !stream_->device().is_dead() && stream_->is_captured();
}

bool UntrackedStream::may_be_captured() {
    return streams_.captures().may_streams_join() || is_captured();
}

void UntrackedStream::mark(MarkSet &out) {
    const std::lock_guard lock(mutex_);
    if (stream_ && !stream_->device().is_dead()) {
        out.add(stream_->declare({}));
    } else if (last_work_) {
        out.add(*last_work_);
    }
}

void UntrackedStream::mark_or_wait(std::initializer_list<MarkSet *> sets) noexcept {
    try {
        MarkSet marks;
        mark(marks);
        for (MarkSet *set : sets) {
            set->add(marks);
        }
    } catch (...) {
        deferring_errors([this] {
            const std::lock_guard lock(mutex_);
            if (stream_) {
                stream_->wait(Deadline::never());
            } else if (last_work_) {
                last_work_->wait(Deadline::never());
            }
        });
    }
}

void UntrackedStream::follow(const MarkSet &marks) {
    std::unique_lock lock(mutex_);
    if (!stream_) {
        fail(GPUMEM_ERROR_INVALID_STATE, "another thread forgot the stream during the allocation");
    }
    if (stream_->is_captured()) {
        // A wait cannot be queued: it would become part of the graph.
        lock.unlock();
        marks.wait(Deadline::never());
    } else {
        stream_->follow_marks(marks);
    }
}

} // namespace gpumem
