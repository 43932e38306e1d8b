// A CUDA stream that orders each operation after the conflicting work on its bytes.
#pragma once

#include "stream/timeline_set.h"
#include "stream/use.h"

namespace gpumem {

class Stream {
public:
    struct Settings {
        unsigned flags = CU_STREAM_NON_BLOCKING;
        int priority = 0;
        std::string label;
    };

    Stream(TimelineSet &timelines, Settings settings);
    Stream(TimelineSet &timelines, CUstream borrowed);
    Stream(const Stream &) = delete;
    Stream &operator=(const Stream &) = delete;
    ~Stream();

    Device &device() const noexcept { return device_; }
    const std::string &label() const noexcept { return label_; }
    Mark tail() const noexcept { return timeline().tail(); }
    int priority() const;

    /// For queueing work that is not tracked.
    CUstream raw() const noexcept { return raw_; }
    /// For other code, which may then capture the stream into a graph.
    CUstream expose() noexcept;

    /// Queues one operation: `enqueue(CUstream)` runs between the waits for the work that conflicts
    /// with `uses` and the event that later work will wait for.
    template <typename Enqueue>
    Mark submit(std::span<const Use> uses, Enqueue &&enqueue) {
        const Submission submission(*this);
        const Mark mark = begin_operation(uses);
        try {
            enqueue(raw_);
        } catch (...) {
            // It has its place in the order, and part of it may have been queued.
            deferring_errors([this] { end_operation(); });
            throw;
        }
        end_operation();
        return mark;
    }

    /// The two halves of `submit`, for work that other code queues between them.
    void prepare(std::span<const Use> uses);
    Mark declare(std::span<const Use> uses);

    void record(const DriverEvent &event);
    void follow(const DriverEvent &event);

    /// Waits for everything on the stream, tracked or not.
    void wait(const Deadline &deadline);

private:
    class Submission {
    public:
        explicit Submission(Stream &stream);

    private:
        EnqueueScope scope_;
        std::lock_guard<std::mutex> lock_;
    };

    Timeline &timeline() const noexcept { return *entry_->timeline; }
    void refuse_if_captured() const;
    Mark begin_operation(std::span<const Use> uses);
    void follow(const MarkSet &marks);
    void end_operation();
    void abandon_operation(const MarkSet &conflicts) noexcept;

    struct GiveBack {
        void operator()(TimelineSet::Entry *entry) const noexcept { entry->has_stream = false; }
    };

    Device &device_;
    std::unique_ptr<TimelineSet::Entry, GiveBack> entry_;
    CUstream raw_ = nullptr;
    bool owned_;
    std::atomic<bool> exposed_;
    std::string label_;

    std::mutex submit_mutex_;
    MarkSet waited_for_; // other streams' marks that this one already follows
};

} // namespace gpumem
