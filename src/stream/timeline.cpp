#include "stream/timeline.h"

#include <utility>

namespace gpumem {
namespace {

/// One query serves this many operations.
constexpr uint64_t query_interval = 32;

SpinLock retired_lock;
Timeline *first_retired = nullptr;

} // namespace

Timeline::Owner Timeline::acquire(std::shared_ptr<Device> device) {
    Owner timeline;
    if (const std::lock_guard lock(retired_lock); first_retired != nullptr) {
        timeline.reset(std::exchange(first_retired, first_retired->next_retired_));
    }
    if (!timeline) {
        timeline.reset(std::make_unique<Timeline>().release());
    }
    timeline->device_ = std::move(device);
    return timeline;
}

void Timeline::Retire::operator()(Timeline *timeline) const noexcept {
    {
        // Once all is done, nobody else reads `events_`.
        const std::lock_guard lock(timeline->lock_);
        timeline->note_done(timeline->tail().sequence);
    }
    timeline->events_.clear();
    timeline->device_.reset();
    const std::lock_guard lock(retired_lock);
    timeline->next_retired_ = std::exchange(first_retired, timeline);
}

Mark Timeline::record(CUstream stream) {
    const uint64_t sequence = recorded_.load(std::memory_order_relaxed) + 1;
    if (sequence % query_interval == 0) {
        notice_progress();
    }
    std::shared_ptr<const DriverEvent> event = reusable_event();
    if (!event) {
        event = std::make_shared<const DriverEvent>(device_, CU_EVENT_DISABLE_TIMING);
    }
    device_->check(device_->driver().cuEventRecord(event->raw(), stream), "cuEventRecord");

    const std::lock_guard lock(lock_);
    events_.push_back(std::move(event));
    recorded_.store(sequence, std::memory_order_release);
    return {this, sequence};
}

/// Nobody may ever wait for this stream, so it finds out for itself which events are free. Asking
/// about the middle of the backlog keeps the events at about twice the work really in flight.
void Timeline::notice_progress() {
    const uint64_t done = done_.load(std::memory_order_relaxed);
    const uint64_t backlog = recorded_.load(std::memory_order_relaxed) - done;
    if (backlog >= 2 * query_interval) {
        query(done + backlog / 2);
    }
}

std::shared_ptr<const DriverEvent> Timeline::reusable_event() noexcept {
    std::shared_ptr<const DriverEvent> oldest;
    if (!events_.empty() &&
        is_known_done(recorded_.load(std::memory_order_relaxed) - events_.size() + 1)) {
        const std::lock_guard lock(lock_);
        oldest = std::move(events_.front());
        events_.pop_front();
    }
    // If a waiter still holds it, the waiter destroys it.
    return oldest.use_count() == 1 ? std::move(oldest) : nullptr;
}

void Timeline::note_done(uint64_t sequence) noexcept {
    uint64_t known = done_.load(std::memory_order_relaxed);
    while (known < sequence &&
           !done_.compare_exchange_weak(known, sequence, std::memory_order_acq_rel)) {
    }
}

bool Timeline::query(uint64_t sequence) {
    if (const auto event = event_of(sequence); event && !event->query()) {
        return false;
    }
    note_done(sequence);
    return true;
}

void Timeline::synchronize(uint64_t sequence) {
    if (const auto event = event_of(sequence)) {
        event->wait(Deadline::never());
        note_done(sequence);
    }
}

std::shared_ptr<const DriverEvent> Timeline::event_of(uint64_t sequence) {
    if (is_known_done(sequence)) {
        return nullptr;
    }
    const std::lock_guard lock(lock_);
    if (is_known_done(sequence)) {
        return nullptr;
    }
    return events_[events_.size() - 1 - (recorded_.load(std::memory_order_relaxed) - sequence)];
}

} // namespace gpumem
