// Numbers a stream's operations, and keeps a pooled event for each one in flight.
#pragma once

#include "stream/driver_event.h"

#include <vector>

namespace gpumem {

/// Always held as Recycled, so that the marks that name it stay valid.
class Timeline {
public:
    void adopt(std::shared_ptr<Device> device) noexcept { device_ = std::move(device); }
    /// Declares all its work ended, and lets go of the device.
    void retire() noexcept;

    // An operation is numbered before it is queued, so that it can take its place in the order.
    // The stream's submit lock must be held from `open` to `close`.

    /// Gets the next operation's event ready.
    Mark open();
    CUresult record(CUstream stream) noexcept;
    void close() noexcept { closed_.store(tail().sequence + 1, std::memory_order_release); }

    /// The latest closed mark.
    Mark tail() noexcept { return {this, closed_.load(std::memory_order_acquire)}; }

    bool is_known_done(uint64_t sequence) const noexcept {
        return sequence <= done_.load(std::memory_order_acquire);
    }
    void note_done(uint64_t sequence) noexcept;

    /// Whether anyone has asked for one of its events since its device died.
    bool is_known_dead() const noexcept { return dead_.load(std::memory_order_relaxed); }

    /// These two throw the device's fault.
    bool query(uint64_t sequence);
    void synchronize(uint64_t sequence);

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
    void make_room(uint64_t first);
    template <typename Question>
    bool ask(uint64_t sequence, Question &&is_done);

    std::atomic<uint64_t> done_{0};
    std::atomic<uint64_t> closed_{0};
    std::atomic<bool> dead_{false};
    uint64_t room_until_ = 0; // the submitter alone touches the places from `closed_` up to here
    std::shared_ptr<Device> device_;

    SpinLock lock_;
    Ring ring_; // a power of two long
};

} // namespace gpumem
