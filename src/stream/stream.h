// A CUDA stream that orders each operation after the conflicting work on its bytes.
#pragma once

#include "base/diagnostics.h"
#include "order/backlog.h"
#include "order/timeline_set.h"
#include "order/use.h"
#include "stream/captures.h"

namespace gpumem {

/// Hears of the operations that are captured instead of run.
class Recorder {
public:
    virtual void note(std::span<const Use> uses) = 0;

protected:
    ~Recorder() = default;
};

struct DestroyGraph {
    Device *device;
    void operator()(CUgraph graph) const noexcept;
};
using CapturedGraph = std::unique_ptr<CUgraph_st, DestroyGraph>;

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
    /// Its label, or else its address.
    const std::string &name() const noexcept { return name_; }
    Mark tail() const noexcept { return timeline().tail(); }
    int priority() const;

    /// For queueing work that is not tracked.
    CUstream raw() const noexcept { return raw_; }
    /// For other code, which may then capture the stream into a graph.
    CUstream expose();

    /// Queues one operation: `enqueue(CUstream)` runs between the waits for the work that conflicts
    /// with `uses` and the event that later work will wait for.
    ///
    /// A run of operations with the very same uses, such as one kernel in a loop, shares one mark:
    /// whatever depends on any of them depends on the last. Its event is recorded when the run
    /// ends or somebody needs it, which saves the dearest part of ordering a launch.
    template <typename Enqueue>
    void submit(const Operation &operation, std::span<const Use> uses, Enqueue &&enqueue) {
        const RegionCalls regions(uses, device_, &timeline());
        const auto turn = lock_if_serial();
        const Submission submission(*this, Submission::may_join_a_run);
        if (recorder_) [[unlikely]] {
            recorder_->note(uses);
            enqueue(raw_);
            return;
        }
        const bool repeats = repeats_last(uses);
        if (repeats && joins_run(uses)) {
            log(tail(), operation, uses);
            enqueue(raw_);
            return;
        }
        timeline().record_deferred_event();
        begin_operation(operation, uses);
        try {
            enqueue(raw_);
        } catch (...) {
            // It has its place in the order, and part of it may have been queued.
            deferring_errors([this] { timeline().close(raw_); });
            throw;
        }
        if (repeats) {
            timeline().defer(raw_);
        } else {
            timeline().close(raw_);
        }
        if (turn) [[unlikely]] {
            wait(Deadline::never());
        }
    }

    /// The two halves of `submit`, for work that other code queues between them.
    void prepare(std::span<const Use> uses);
    Mark declare(std::span<const Use> uses);
    /// As `declare`, while the driver fails. The work counts as running until the driver can tell.
    Mark declare_after_failure(std::span<const Use> uses) noexcept;
    /// For a borrowed stream that turns out to have been destroyed.
    void disown() noexcept;

    /// The staged bytes of its asynchronous uploads.
    Backlog &upload_backlog() noexcept { return upload_backlog_; }

    void follow_marks(const MarkSet &marks);
    /// Throws unless `owner`, the device of `what`, is this stream's.
    void require_device(const Device &owner, const char *what) const {
        if (&owner != &device_) [[unlikely]] {
            refuse_device(owner, what);
        }
    }

    void begin_capture(Captures &captures, std::shared_ptr<Recorder> recorder);
    struct EndedCapture {
        std::shared_ptr<Recorder> recorder;
        CapturedGraph graph;
    };
    EndedCapture end_capture();
    void drop_capture() noexcept;
    /// Whether gpumem is capturing it.
    bool is_recording() const noexcept { return recording_.load(std::memory_order_relaxed); }
    /// For an `enqueue` to call. Null unless it is recording.
    Recorder *recorder() const noexcept { return recorder_.get(); }
    /// As `recorder`, for a caller that is not queueing an operation.
    std::shared_ptr<Recorder> shared_recorder();

    void refuse_if_recording(const char *what) const;
    /// Whether gpumem or other code is capturing it. Asks the driver.
    bool is_captured() const;
    /// Whether other code may have got hold of it.
    bool is_exposed() const noexcept { return exposed_; }
    bool is_borrowed() const noexcept { return !owned_; }

    void record(const DriverEvent &event);
    void follow(const DriverEvent &event);

    /// Waits for everything on the stream, tracked or not.
    void wait(const Deadline &deadline);

private:
    class Submission {
    public:
        static constexpr bool may_join_a_run = true;
        explicit Submission(Stream &stream, bool keeps_run_open = false);

    private:
        EnqueueScope scope_;
        std::lock_guard<Timeline::SubmitMutex> lock_;
    };

    Timeline &timeline() const noexcept { return *entry_->timeline; }
    [[noreturn]] void refuse_device(const Device &owner, const char *what) const;
    void refuse_if_captured_by_others() const;
    CapturedGraph end_capture_in_driver();
    void end_stray_capture() const;
    /// Locked only with GPUMEM_DEBUG=serial.
    std::unique_lock<DeviceOrder::SerialMutex> lock_if_serial() const {
        return diagnostics.serial ? std::unique_lock(DeviceOrder::of(device_).serial_mutex())
                                  : std::unique_lock<DeviceOrder::SerialMutex>();
    }
    void start_log();
    void log(Mark mark, const Operation &operation, std::span<const Use> uses);
    void begin_operation(const Operation &operation, std::span<const Use> uses);
    void follow(const MarkSet &marks);
    bool repeats_last(std::span<const Use> uses) noexcept;
    bool joins_run(std::span<const Use> uses) noexcept;
    static void note_declared(std::span<const Use> uses, Mark mark);

    struct GiveBack {
        void operator()(TimelineSet::Entry *entry) const noexcept { entry->give_back(); }
    };

    Device &device_;
    std::unique_ptr<TimelineSet::Entry, GiveBack> entry_;
    CUstream raw_ = nullptr;
    bool owned_;
    std::atomic<bool> exposed_;
    std::atomic<bool> has_used_events_{false}; // whose records and waits have no mark
    bool is_blocking_ = false;
    std::string name_;
    Backlog upload_backlog_;

    // The open capture. It changes under both this mutex and the timeline's submit lock.
    Mutex<LockRank::within_submission> capture_mutex_;
    std::shared_ptr<Recorder> recorder_;
    Captures::Ticket capture_ticket_;
    std::atomic<bool> recording_{false}; // whether there is one, for callers that hold no lock
    /// The driver failed to end the last one, so the stream's next use must.
    mutable std::atomic<bool> has_stray_capture_{false};

    // These are under the timeline's submit lock.
    uint64_t last_fingerprint_ = 0;
    MarkSet waited_for_; // other streams' marks that this one already follows
};

} // namespace gpumem
