// One operation's use of some bytes.
#pragma once

#include "base/ref.h"
#include "order/device_order.h"
#include "order/region_state.h"

#include <span>

namespace gpumem {

/// The submitter keeps the buffer alive.
struct Use {
    Device *device; // its ordering lock guards `work`
    PendingWork *work;
    Range range;
    Access access;
    const SlotHeader *owner = nullptr; // of the memory, for a graph to hold
    const char *label = nullptr;       // of the buffer, for a fault's message
    RegionState *region = nullptr;

    /// Adds what must end before this use.
    void collect_conflicts(MarkSet &out) const {
        const std::lock_guard lock(DeviceOrder::of(*device).lock());

        work->collect(range, access, out);
    }

    /// Makes all later work on the range wait for `marks`.
    void inherit(const MarkSet &marks) const {
        const std::lock_guard lock(DeviceOrder::of(*device).lock());
        work->declare_writes(range, marks);
    }

    MarkSet conflicts() const {
        MarkSet marks;
        collect_conflicts(marks);
        return marks;
    }

    /// Waits on the host for the conflicts, then reports any fault.
    void wait(const Deadline &deadline) const {
        conflicts().wait(deadline);
        device->probe();
    }
};

using UseList = SmallVector<Use, 12>;

/// Refuses an operation on a paused region, and makes a pause wait for as long as this lives.
class RegionCalls {
public:
    /// `timeline` is null for an operation that will have ended when this does.
    RegionCalls(std::span<const Use> uses, const Device &runner, Timeline *timeline) {
        for (const Use &use : uses) {
            if (use.region != nullptr) [[unlikely]] {
                begin(uses, runner, timeline);
                break;
            }
        }
    }
    RegionCalls(const RegionCalls &) = delete;
    RegionCalls &operator=(const RegionCalls &) = delete;
    ~RegionCalls() {
        if (!begun_.empty()) [[unlikely]] {
            end();
        }
    }

private:
    void begin(std::span<const Use> uses, const Device &runner, Timeline *timeline);
    void end() noexcept;

    SmallVector<RegionState *, 4> begun_;
};

/// Holds the ordering locks of all of an operation's uses at once. Racing operations then fall into
/// one order on every buffer that they share, so they can never wait for each other in a circle.
class OrderingLocks {
public:
    explicit OrderingLocks(std::span<const Use> uses) noexcept
        : uses_(uses), first_(uses.empty() ? nullptr : uses[0].device) {
        for (const Use &use : uses) {
            several_ |= use.device != first_;
        }
        if (several_) [[unlikely]] {
            first_ = next_after(nullptr);
        }
        for_each_lock([](DeviceOrder::Lock &lock) { lock.lock(); });
    }
    OrderingLocks(const OrderingLocks &) = delete;
    OrderingLocks &operator=(const OrderingLocks &) = delete;
    ~OrderingLocks() {
        for_each_lock([](DeviceOrder::Lock &lock) { lock.unlock(); });
    }

private:
    /// Each once, in the order of the devices' addresses. There is nearly always just one.
    template <typename Visitor>
    void for_each_lock(Visitor &&visit) const noexcept {
        for (Device *device = first_; device != nullptr;
             device = several_ ? next_after(device) : nullptr) {
            visit(DeviceOrder::of(*device).lock());
        }
    }

    Device *next_after(const Device *previous) const noexcept {
        Device *next = nullptr;
        for (const Use &use : uses_) {
            if (std::less<>()(previous, use.device) &&
                (next == nullptr || std::less<>()(use.device, next))) {
                next = use.device;
            }
        }
        return next;
    }

    std::span<const Use> uses_;
    Device *first_;
    bool several_ = false;
};

} // namespace gpumem
