#include "order/region_state.h"

#include "order/timeline.h"
#include "order/use.h"

namespace gpumem {

void RegionState::require_open(const char *label) const {
    if (is_closed()) {
        fail(GPUMEM_ERROR_INVALID_STATE, "the region \"", name_, "\" is paused: resume it before ",
             label == nullptr || *label == '\0' ? "using its memory"
                                                : text("using \"", label, "\""));
    }
}

void RegionState::begin_call(const char *label, Timeline *other_device) {
    if (other_device != nullptr) {
        const std::lock_guard lock(mutex_);
        if (std::ranges::find(other_devices_, other_device) == other_devices_.end()) {
            other_devices_.push_back(other_device);
        }
    }
    ++calls_;
    try {
        require_open(label);
    } catch (...) {
        end_call();
        throw;
    }
}

void RegionState::wait_for_calls() {
    Deadline::interruptible().poll_until([this] { return calls_ == 0; });
    MarkSet work;
    std::unique_lock lock(mutex_);
    for (Timeline *timeline : other_devices_) {
        work.add(timeline->tail());
    }
    lock.unlock();
    work.wait_until_ended(Deadline::interruptible());
}

std::shared_ptr<void> RegionState::hold_for_other_process(std::shared_ptr<void> owner,
                                                          const char *label) {
    void *owned = owner.get();
    ++holds_;
    // If making this fails, its deleter runs.
    std::shared_ptr<void> hold(owned, [this, owner = std::move(owner)](void *) mutable {
        --holds_;
        owner.reset();
    });
    require_open(label);
    return hold;
}

void RegionCalls::begin(std::span<const Use> uses, const Device &runner, Timeline *timeline) {
    try {
        for (const Use &use : uses) {
            if (use.region != nullptr && std::ranges::find(begun_, use.region) == begun_.end()) {
                begun_.reserve(begun_.size() + 1);
                use.region->begin_call(use.label, use.device == &runner ? nullptr : timeline);
                begun_.push_back(use.region);
            }
        }
    } catch (...) {
        end();
        throw;
    }
}

void RegionCalls::end() noexcept {
    for (RegionState *region : begun_) {
        region->end_call();
    }
}

} // namespace gpumem
