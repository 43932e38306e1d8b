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
    wait(Deadline::interruptible());
}

void StreamHandle::begin_capture() {
    if (!owned_) {
        fail(GPUMEM_ERROR_INVALID_STATE,
             "the default stream cannot be captured, as it also carries "
             "other callers' work: create a stream for the capture");
    }
    stream_.begin_capture(context_memory_.streams().captures(), std::make_shared<Capture>());
}

Ref<Graph> StreamHandle::end_capture() {
    const Stream::EndedCapture ended = stream_.end_capture();
    return make_ref<Graph>(context_, context_memory_, ended.graph,
                           static_cast<Capture &>(*ended.recorder).take_contents());
}

std::shared_ptr<Capture> StreamHandle::capture() const {
    return std::static_pointer_cast<Capture>(stream_.shared_recorder());
}

Arena *StreamHandle::arena_in(Pool &part) {
    const auto find = [&]() -> Arena * {
        const auto known = std::ranges::find_if(
            arenas_in_regions_, [&](const Arena *arena) { return &arena->pool() == &part; });
        return known != arenas_in_regions_.end() ? *known : nullptr;
    };
    if (const std::lock_guard lock(regions_lock_); is_closed_ || find() != nullptr) {
        return find();
    }
    std::list<Arena *> made(1);
    Arena &arena = *(made.front() = &part.open_arena(stream_.tail().timeline));
    arena.name_stream(stream_.name());
    std::unique_lock lock(regions_lock_);
    if (!is_closed_ && find() == nullptr) {
        arena.stream_key = HandleTable<StreamHandle>::handle_of(*this).bits;
        arenas_in_regions_.splice(arenas_in_regions_.end(), made);
        return &arena;
    }
    Arena *earlier = find();
    lock.unlock();
    arena.close();
    return earlier;
}

void StreamHandle::on_close() const noexcept {
    std::list<Arena *> in_regions;
    {
        const std::lock_guard lock(regions_lock_);
        is_closed_ = true;
        in_regions.swap(arenas_in_regions_);
    }
    for (Arena *arena : in_regions) {
        arena->stream_key = 0;
        arena->close();
    }
    arena_.remove_handle();
    if (owned_) {
        arena_.close();
    }
}

} // namespace gpumem
