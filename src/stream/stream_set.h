// The streams that a context keeps for itself.
#pragma once

#include "base/lock_order.h"
#include "stream/device_work.h"
#include "stream/stream.h"

namespace gpumem {

class StreamSet {
public:
    explicit StreamSet(std::shared_ptr<Device> device);

    TimelineSet &timelines() noexcept { return timelines_; }
    Captures &captures() noexcept { return captures_; }
    const std::shared_ptr<DeviceWork> &device_work() const noexcept { return device_work_; }
    Stream &default_stream() noexcept { return default_stream_; }

    /// For short work that depends on nothing, and so never holds up what follows it.
    Stream &unblocked_stream();

    /// Makes a mark of an event's latest record, and declares it as work on `uses`.
    void declare_event(const DriverEvent &event, std::span<const Use> uses);

    /// The sole use of a stream with nothing on it, so that work on it waits for nothing unrelated.
    /// It must be left with nothing on it, unless the driver fails to wait for that.
    class Lease {
    public:
        explicit Lease(StreamSet &set);
        Lease(const Lease &) = delete;
        Lease &operator=(const Lease &) = delete;
        ~Lease();

        Stream &stream() noexcept { return held_.front(); }

    private:
        StreamSet &set_;
        std::list<Stream> held_;
    };

private:
    TimelineSet timelines_;
    Captures captures_{timelines_.device()};
    std::shared_ptr<DeviceWork> device_work_ =
        std::make_shared<DeviceWork>(timelines_.device(), captures_);
    Stream default_stream_;

    // Made on first need: the driver maps streams onto a few hardware queues, where they collide.
    Mutex<LockRank::resources> mutex_;
    std::unique_ptr<Stream> unblocked_stream_;
    SpinLock<LockRank::leaf> lease_lock_; // every blocking copy takes it twice
    std::list<Stream> unleased_;
    std::list<Stream> event_followers_; // the least recently used first
};

} // namespace gpumem
