#include "order/timeline_set.h"

namespace gpumem {
namespace {

/// A claim adds at most one timeline, so asking about more than one keeps up with those that end.
constexpr size_t most_asked_per_claim = 4;

bool has_callbacks_left(const Timeline &timeline) noexcept {
    return timeline.callbacks_run < timeline.callbacks_accepted;
}

bool is_known_idle(Timeline &timeline) noexcept {
    return timeline.tail().is_known_done() && !has_callbacks_left(timeline);
}

} // namespace

void TimelineSet::Entry::give_back() noexcept {
    if (set_ != nullptr) {
        std::atomic<Entry *> &stack = set_->given_back_;
        next_given_back_ = stack.load();
        while (!stack.compare_exchange_weak(next_given_back_, this)) {
        }
    }
}

TimelineSet::Entry &TimelineSet::claim() {
    const std::lock_guard lock(mutex_);
    collect_given_back();
    // Marks on one timeline are taken to be in order, so two streams must never overlap on it.
    if (idle_.empty()) {
        find_one_ended();
    }
    if (idle_.empty()) {
        Entry &made = idle_.emplace_front(device_);
        made.set_ = this;
        made.place_ = idle_.begin();
    }
    in_use_.splice(in_use_.end(), idle_, idle_.begin());
    return in_use_.back();
}

std::vector<Timeline *> TimelineSet::all() {
    std::vector<Timeline *> timelines;
    const std::lock_guard lock(mutex_);
    set_aside_known_ended();
    for (const std::list<Entry> *entries : {&in_use_, &ending_}) {
        for (const Entry &entry : *entries) {
            timelines.push_back(&*entry.timeline);
        }
    }
    return timelines;
}

MarkSet TimelineSet::tails() {
    MarkSet tails;
    const std::lock_guard lock(mutex_);
    set_aside_known_ended();
    for (const std::list<Entry> *entries : {&in_use_, &ending_}) {
        for (const Entry &entry : *entries) {
            if (const Mark tail = entry.timeline->tail(); !tail.is_known_done()) {
                tails.add(tail);
            }
        }
    }
    return tails;
}

void TimelineSet::collect_given_back() noexcept {
    for (const Entry *entry = given_back_.exchange(nullptr); entry != nullptr;
         entry = entry->next_given_back_) {
        std::list<Entry> &destination = is_known_idle(*entry->timeline) ? idle_ : ending_;
        destination.splice(destination.end(), in_use_, entry->place_);
    }
}

void TimelineSet::find_one_ended() noexcept {
    for (size_t left = std::min(ending_.size(), most_asked_per_claim); left != 0; --left) {
        Timeline &timeline = *ending_.front().timeline;
        if (!has_callbacks_left(timeline) && timeline.tail().has_ended()) {
            idle_.splice(idle_.end(), ending_, ending_.begin());
            return;
        }
        ending_.splice(ending_.end(), ending_, ending_.begin());
    }
}

void TimelineSet::set_aside_known_ended() noexcept {
    collect_given_back();
    for (auto next = ending_.begin(); next != ending_.end();) {
        const auto entry = next++;
        if (is_known_idle(*entry->timeline)) {
            idle_.splice(idle_.end(), ending_, entry);
        }
    }
}

} // namespace gpumem
