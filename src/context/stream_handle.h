// What a stream handle names: a stream, and its share of the context's device pool.
#pragma once

#include "context/context.h"
#include "launch/graph.h"

namespace gpumem {

class StreamHandle {
public:
    static constexpr HandleType handle_type = HandleType::stream;

    /// The context's default stream.
    explicit StreamHandle(Ref<ContextHandle> context) noexcept
        : context_(std::move(context)), context_memory_(context_->context_memory()),
          stream_(context_memory_.streams().default_stream()),
          arena_(context_memory_.default_stream_arena()) {
        arena_.add_handle();
    }

    /// A stream of its own: `source` is Stream::Settings, or a CUstream to borrow.
    template <typename Source>
    StreamHandle(Ref<ContextHandle> context, Source source)
        : context_(std::move(context)), context_memory_(context_->context_memory()),
          owned_(
              std::make_unique<Stream>(context_memory_.streams().timelines(), std::move(source))),
          stream_(*owned_),
          arena_(context_memory_.pool(MemoryKind::device).open_arena(stream_.tail().timeline)) {
        arena_.add_handle();
        arena_.name_stream(stream_.name());
    }

    StreamHandle(const StreamHandle &) = delete;
    StreamHandle &operator=(const StreamHandle &) = delete;
    ~StreamHandle();

    const Ref<ContextHandle> &context() const noexcept { return context_; }
    ContextMemory &context_memory() const noexcept { return context_memory_; }
    Device &device() const noexcept { return stream_.device(); }
    Stream &stream() const noexcept { return stream_; }
    Arena &arena() const noexcept { return arena_; }
    ArenaLock &guard() const noexcept { return arena_.lock(); }

    /// Its share of a region, which is opened at first need. Null once the handle is closed.
    Arena *arena_in(Pool &part);

    /// Waits for its work, and then for its callbacks.
    void wait(const Deadline &deadline) const;
    /// For its blocking free: drops any capture, and then waits.
    void finish() const;

    void begin_capture();
    Ref<Graph> end_capture();
    /// Null unless it is being captured.
    std::shared_ptr<Capture> capture() const;

    /// Its cached memory then serves other streams.
    void on_close() const noexcept;

private:
    Ref<ContextHandle> context_;
    ContextMemory &context_memory_;
    std::unique_ptr<Stream> owned_;
    Stream &stream_;
    Arena &arena_;

    mutable SpinLock<LockRank::leaf> regions_lock_;
    mutable std::list<Arena *> arenas_in_regions_;
    mutable bool is_closed_ = false;
};

} // namespace gpumem
