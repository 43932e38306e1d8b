#include "stream/stream_set.h"

namespace gpumem {
namespace {

Stream::Settings labelled(const char *label) {
    Stream::Settings settings;
    settings.label = label;
    return settings;
}

} // namespace

StreamSet::StreamSet(std::shared_ptr<Device> device)
    : timelines_(std::move(device)), default_stream_(timelines_, labelled("default")) {}

Stream &StreamSet::unblocked_stream() {
    const std::lock_guard lock(mutex_);
    if (!unblocked_stream_) {
        unblocked_stream_ = std::make_unique<Stream>(timelines_, labelled("internal"));
    }
    return *unblocked_stream_;
}

void StreamSet::declare_event(const DriverEvent &event, std::span<const Use> uses) {
    // Past this many, an event also waits for an older one, as it would in the hardware's queues.
    constexpr size_t most_followers = 8;
    const std::lock_guard lock(mutex_);
    event_followers_.remove_if([](const Stream &stream) { return stream.is_exposed(); });
    if (event_followers_.empty() || (event_followers_.size() < most_followers &&
                                     !event_followers_.front().tail().has_ended())) {
        event_followers_.emplace_back(timelines_, labelled("internal"));
    } else {
        event_followers_.splice(event_followers_.end(), event_followers_, event_followers_.begin());
    }
    event_followers_.back().follow(event);
    event_followers_.back().declare(uses);
}

StreamSet::Lease::Lease(StreamSet &set) : set_(set) {
    {
        const std::lock_guard lock(set.lease_lock_);
        if (!set.unleased_.empty()) {
            held_.splice(held_.begin(), set.unleased_, set.unleased_.begin());
            return;
        }
    }
    held_.emplace_back(set.timelines_, labelled("internal"));
}

StreamSet::Lease::~Lease() {
    const std::lock_guard lock(set_.lease_lock_);
    set_.unleased_.splice(set_.unleased_.begin(), held_);
}

} // namespace gpumem
