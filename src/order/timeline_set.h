// The timelines of one context's streams.
#pragma once

#include "base/lock_order.h"
#include "base/recycled.h"
#include "order/timeline.h"

#include <list>

namespace gpumem {

/// A timeline stays here after its stream is gone, since its work may still be running.
class TimelineSet {
public:
    struct Entry {
        explicit Entry(std::shared_ptr<Device> device) { timeline->adopt(std::move(device)); }
        Entry(const Entry &) = delete;
        Entry &operator=(const Entry &) = delete;
        ~Entry() { timeline->retire(); }

        Recycled<Timeline> timeline;
        std::atomic<bool> has_stream{false};
    };

    explicit TimelineSet(std::shared_ptr<Device> device) noexcept : device_(std::move(device)) {}

    const std::shared_ptr<Device> &device() const noexcept { return device_; }

    /// A timeline with nothing in flight. Its stream clears `has_stream` to give it back.
    Entry &claim();

    /// The end of all the work queued so far.
    MarkSet tails();

    std::vector<Timeline *> all();

private:
    std::shared_ptr<Device> device_;
    Mutex<LockRank::timeline_set> mutex_;
    std::list<Entry> entries_;
};

} // namespace gpumem
