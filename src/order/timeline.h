// Numbers a stream's operations, and keeps a pooled event for each one in flight.
#pragma once

#include "base/spin_lock.h"
#include "device/driver_event.h"
#include "device/operation_log.h"
#include "order/mark.h"

#include <utility>
#include <vector>

namespace gpumem {

/// Always held as Recycled, so that the marks that name it stay valid.
class Timeline {
public:
    using SubmitMutex = Mutex<LockRank::submission>;

    void adopt(std::shared_ptr<Device> device);
    /// Declares all its work ended, and lets go of the device.
    void retire() noexcept;

    /// Spans the queueing of an operation, and is held for all of the calls from here to
    /// `lose_stream`.
    SubmitMutex &submit_mutex() noexcept { return submit_mutex_; }

    /// Numbers the next operation, so that it can take its place in the order before it is queued.
    /// `close`, `close_on_device`, `defer` or `postpone` must follow.
    Mark open();
    /// Records the operation's event, or if that fails waits for the stream. If both fail, the
    /// event is postponed. Throws only a fault.
    void close(CUstream stream);
    /// As `close`, for a timeline whose operations are all the work on the device so far. Before
    /// CUDA 12.5 there is no such event: the operation then counts as running until somebody waits
    /// for it, and that waits for the whole device.
    void close_on_device();
    /// Leaves the event to whoever first needs it. Nothing else may be queued before
    /// `record_deferred_event`.
    void defer(CUstream stream) noexcept;
    /// As `defer`, after a failure. It makes no driver call, and needs no `open`. The operation
    /// counts as running until its event can be recorded, behind waits for `unfollowed`.
    void postpone(CUstream stream, const MarkSet &unfollowed = {}) noexcept;
    /// The stream of a deferred event must not be touched again. The end of the whole device's work
    /// will stand for that event.
    void lose_stream() noexcept;

    bool has_deferred() const noexcept { return deferred_on_ != nullptr; }
    /// Whether somebody is waiting for the deferred event, so that its run should end.
    bool is_wanted() const noexcept { return wanted_.load(std::memory_order_relaxed); }
    /// If this throws and the device is alive, the event is still to come.
    void record_deferred_event() {
        if (has_deferred()) {
            close_deferred();
        }
    }

    /// As `record_deferred_event`, for a thread on which the device's context may not be current.
    void record_deferred_event_in_context();

    /// The latest operation that has been queued.
    Mark tail() noexcept { return {this, queued_.load(std::memory_order_acquire)}; }

    /// Whether the operation has its event. It records a deferred one if it can do so at once.
    bool try_record_event(uint64_t sequence);

    bool is_known_done(uint64_t sequence) const noexcept {
        return sequence <= done_.load(std::memory_order_acquire);
    }
    void note_done(uint64_t sequence) noexcept;

    uint64_t known_done() const noexcept { return done_.load(std::memory_order_acquire); }

    OperationLog &log() noexcept { return log_; }

    /// For debug mode: from now on the stream writes each operation's number to host memory as it
    /// ends. That stays readable after a fault, when events do not.
    void report_progress();
    /// Notes what has been reported as done. False if it makes no reports.
    bool read_progress() noexcept;

    /// Whether anyone has asked for one of its events since its device died.
    bool is_known_dead() const noexcept { return dead_.load(std::memory_order_relaxed); }

    /// Whether its marks end only when somebody waits for the whole device.
    bool has_no_events() const noexcept { return has_no_events_.load(std::memory_order_relaxed); }

    /// These two throw the device's fault.
    bool query(uint64_t sequence);
    void synchronize(uint64_t sequence, const Deadline &deadline);

    /// Null if the operation is known to be done. While the event is held it is not recorded
    /// again, so a wait on it is for that operation and never a later one. If another thread is
    /// still queueing the operation, this waits for that.
    std::shared_ptr<const DriverEvent> event_of(uint64_t sequence);

    /// The stream's callbacks, which run in order.
    std::atomic<uint64_t> callbacks_accepted{0};
    std::atomic<uint64_t> callbacks_run{0};

private:
    using Ring = std::vector<std::shared_ptr<const DriverEvent>>;

    static auto &place_in(Ring &ring, uint64_t sequence) noexcept {
        return ring[sequence & (ring.size() - 1)];
    }
    CUresult try_closing(CUstream stream);
    void close_without_event(bool is_done) noexcept;
    void close_deferred();
    void prepare_postponed_event();
    void close_lost_stream();
    CUstream end_deferral() noexcept;
    void make_room(uint64_t first);
    void wait_for_device();
    template <typename Question>
    bool ask(uint64_t sequence, Question &&is_done);

    std::atomic<uint64_t> done_{0};
    std::atomic<uint64_t> closed_{0};
    std::atomic<bool> dead_{false};
    std::atomic<bool> wanted_{false};
    std::atomic<bool> has_no_events_{false};
    std::atomic<uint64_t> queued_{0};
    uint64_t room_until_ = 0; // the submitter alone touches the places from `closed_` up to here
    std::shared_ptr<Device> device_;

    SubmitMutex submit_mutex_;
    CUstream deferred_on_ = nullptr;
    bool is_postponed_ = false;
    bool has_lost_stream_ = false;
    MarkSet unfollowed_;

    SpinLock<LockRank::leaf> lock_;
    Ring ring_; // a power of two long

    OperationLog log_;
    std::atomic<uint32_t *> progress_{nullptr};
};

} // namespace gpumem
