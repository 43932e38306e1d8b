// Whether a region's memory may be used, and who is using it.
#pragma once

#include "base/lock_order.h"
#include "order/mark.h"

#include <memory>
#include <string>
#include <vector>

namespace gpumem {

/// A user counts itself in and then looks whether the region is closed. A pause closes it and then
/// looks at the counts. So one of the two always sees the other.
class RegionState {
public:
    explicit RegionState(std::string name) noexcept : name_(std::move(name)) {}

    const std::string &name() const noexcept { return name_; }

    /// From the start of a pause until it fails, or until the end of the resume.
    bool is_closed() const noexcept { return is_closed_; }
    void set_closed(bool is_closed) noexcept { is_closed_ = is_closed; }
    /// `label` is that of the memory to be used. It may be null.
    void require_open(const char *label) const;

    /// Spans the queueing of an operation, or all of a blocking one. `other_device` is its
    /// timeline, if that is not of the region's device.
    void begin_call(const char *label, Timeline *other_device);
    void end_call() noexcept { --calls_; }
    /// It must be closed. Waits for the calls that have begun, and for the work that they have
    /// queued on other devices.
    void wait_for_calls();

    /// Wraps the owner of memory that goes to another process. While the result lives, the region
    /// is held. `owner` must keep the region's context alive.
    std::shared_ptr<void> hold_for_other_process(std::shared_ptr<void> owner, const char *label);
    bool is_held() const noexcept { return holds_ != 0; }

private:
    std::string name_;
    std::atomic<bool> is_closed_{false};
    std::atomic<uint64_t> calls_{0};
    std::atomic<uint64_t> holds_{0};

    Mutex<LockRank::leaf> mutex_;
    std::vector<Timeline *> other_devices_;
};

} // namespace gpumem
