#include "order/deferred_release.h"

#include "order/device_order.h"

namespace gpumem {

bool DeferredRelease::is_ready() {
    place_ = {};
    MarkSet work;
    if (!find_work(work)) {
        return false;
    }
    const Mark *running = work.first_running();
    place_ = running != nullptr ? running->place_in_line() : PlaceInLine{};
    return running == nullptr;
}

void ReleaseQueue::add(std::unique_ptr<DeferredRelease> release) noexcept {
    const std::lock_guard lock(mutex_);
    releases_.push(std::move(release));
}

bool ReleaseQueue::empty() {
    const std::lock_guard lock(mutex_);
    return releases_.empty();
}

bool ReleaseQueue::are_all_ready() {
    const std::lock_guard lock(mutex_);
    return releases_.are_all_ready();
}

void ReleaseQueue::run_ready(Device &device) {
    TaskQueue ready;
    {
        const std::lock_guard lock(mutex_);
        releases_.move_ready_to(ready);
    }
    try {
        if (!ready.empty()) {
            DeviceOrder::of(device).wait_ahead_of_driver();
        }
    } catch (...) {
        move(ready, releases_);
        throw;
    }
    run(ready);
}

void ReleaseQueue::move(TaskQueue &from, TaskQueue &to) noexcept {
    const std::lock_guard lock(mutex_);
    to.append(from);
}

void ReleaseQueue::run(TaskQueue &releases) {
    while (!releases.empty()) {
        releases.pop()->run();
    }
}

} // namespace gpumem
