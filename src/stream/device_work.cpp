#include "stream/device_work.h"

namespace gpumem {
namespace {

/// Each open mark keeps some old mappings of moved pages in place.
constexpr uint64_t most_open_marks = 1024;

} // namespace

UntrackedWork::Permit DeviceWork::permit_marking() {
    Captures::Ticket ticket = captures_.hold_off_captures();
    return {device_.is_dead() || !captures_.is_any_open(), std::move(ticket)};
}

void DeviceWork::mark(MarkSet &out) {
    if (device_.is_dead()) {
        return;
    }
    Timeline &timeline = *entry_.timeline;
    const DeviceScope scope(device_);
    const std::lock_guard lock(timeline.submit_mutex());
    timeline.record_deferred_event();
    const Mark mark = timeline.open();
    timeline.close_on_device();
    out.add(mark);
}

void DeviceWork::wait() {
    const DeviceScope scope(device_);
    device_.check(device_.driver().cuCtxSynchronize(), "cuCtxSynchronize");
}

void DeviceWork::mark_after_failure(MarkSet &out) {
    Timeline &timeline = *entry_.timeline;
    const std::lock_guard lock(timeline.submit_mutex());
    timeline.postpone(CU_STREAM_LEGACY);
    timeline.lose_stream();
    out.add(timeline.tail());
}

bool DeviceWork::marks_end_unaided() const noexcept {
    return device_.driver().cuCtxRecordEvent != nullptr;
}

bool DeviceWork::has_too_many_marks() noexcept {
    Timeline &timeline = *entry_.timeline;
    return !marks_end_unaided() &&
           timeline.tail().sequence >= timeline.known_done() + most_open_marks;
}

} // namespace gpumem
