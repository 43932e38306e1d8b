// Numbers a stream's operations, and keeps a pooled event for each one in flight.
#pragma once

#include "stream/driver_event.h"

#include <deque>

namespace gpumem {

class alignas(64) Timeline {
    struct Retire {
        void operator()(Timeline *timeline) const noexcept;
    };

public:
    /// Letting go declares all its work ended. The timeline then waits for its next owner, so that
    /// the marks that name it stay valid.
    using Owner = std::unique_ptr<Timeline, Retire>;
    static Owner acquire(std::shared_ptr<Device> device);

    /// Marks the end of what is on `stream`. The stream's submit lock must be held.
    Mark record(CUstream stream);

    /// The latest mark.
    Mark tail() noexcept { return {this, recorded_.load(std::memory_order_acquire)}; }

    bool is_known_done(uint64_t sequence) const noexcept {
        return sequence <= done_.load(std::memory_order_acquire);
    }
    void note_done(uint64_t sequence) noexcept;

    /// These two throw the device's fault.
    bool query(uint64_t sequence);
    void synchronize(uint64_t sequence);

    /// Null if the operation is known to be done. While the event is held it is not recorded
    /// again, so a wait on it is for that operation and never a later one.
    std::shared_ptr<const DriverEvent> event_of(uint64_t sequence);

private:
    std::shared_ptr<const DriverEvent> reusable_event() noexcept;
    void notice_progress();

    std::atomic<uint64_t> done_{0};
    std::atomic<uint64_t> recorded_{0};
    std::shared_ptr<Device> device_;
    Timeline *next_retired_ = nullptr;

    SpinLock lock_;
    std::deque<std::shared_ptr<const DriverEvent>> events_; // the last is that of `recorded_`
};

} // namespace gpumem
