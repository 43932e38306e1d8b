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

StreamSet::Lease::Lease(StreamSet &set) : set_(set) {
    {
        const std::lock_guard lock(set.mutex_);
        const auto idle =
            std::find_if(set.unleased_.begin(), set.unleased_.end(),
                         [](const Stream &stream) { return stream.tail().has_ended(); });
        if (idle != set.unleased_.end()) {
            held_.splice(held_.begin(), set.unleased_, idle);
            return;
        }
    }
    held_.emplace_back(set.timelines_, labelled("internal"));
}

StreamSet::Lease::~Lease() {
    const std::lock_guard lock(set_.mutex_);
    set_.unleased_.splice(set_.unleased_.begin(), held_);
}

} // namespace gpumem
