#include "order/timeline_set.h"

namespace gpumem {

TimelineSet::Entry &TimelineSet::claim() {
    const std::lock_guard lock(mutex_);
    // Marks on one timeline are taken to be in order, so two streams must never overlap on it.
    auto entry = std::find_if(entries_.begin(), entries_.end(), [](const Entry &candidate) {
        return !candidate.has_stream && candidate.timeline->tail().has_ended();
    });
    if (entry == entries_.end()) {
        entry = entries_.emplace(entries_.end(), device_);
    }
    entry->has_stream = true;
    return *entry;
}

std::vector<Timeline *> TimelineSet::all() {
    std::vector<Timeline *> timelines;
    const std::lock_guard lock(mutex_);
    for (const Entry &entry : entries_) {
        timelines.push_back(&*entry.timeline);
    }
    return timelines;
}

MarkSet TimelineSet::tails() {
    MarkSet tails;
    const std::lock_guard lock(mutex_);
    for (const Entry &entry : entries_) {
        if (const Mark tail = entry.timeline->tail(); !tail.is_known_done()) {
            tails.add(tail);
        }
    }
    return tails;
}

} // namespace gpumem
