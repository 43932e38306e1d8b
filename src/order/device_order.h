// What all the contexts on one device share to keep its work in order.
#pragma once

#include "device/device.h"
#include "order/fault_attribution.h"
#include "order/pending_work.h"

#include <vector>

namespace gpumem {

class DeviceOrder final : public Device::Work {
public:
    using Lock = SpinLock<LockRank::ordering>;
    using SerialMutex = Ranked<std::recursive_mutex, LockRank::whole_operation>;

    /// The way to get a Device, so that each one has its DeviceOrder.
    static std::shared_ptr<Device> acquire_device(int ordinal);
    static DeviceOrder &of(const Device &device) noexcept {
        return static_cast<DeviceOrder &>(device.work());
    }

    /// Guards the pending work of every live buffer on the device. It is held for a few dozen
    /// nanoseconds of a submission, and allocation and `free_async` never take it.
    Lock &lock() noexcept { return lock_; }

    /// One record for all foreign memory, so that overlapping borrows are ordered with each other.
    PendingWork &foreign_work() noexcept { return foreign_work_; }

    FaultAttribution &fault_attribution() noexcept { return fault_attribution_; }
    std::string describe_suspects() override { return fault_attribution_.describe(); }

    /// Call with no lock held, before a driver call that waits for the whole device. Nothing can
    /// interrupt that one, so if the user watches waits, this first waits for all tracked work.
    void wait_ahead_of_driver();

    /// For GPUMEM_DEBUG=serial: held from an operation's queueing to its end.
    SerialMutex &serial_mutex() noexcept { return serial_mutex_; }

    /// For blocking writes, which leave no pending work to tell that a fault cut them short.
    void note_interrupted_write(Range range);
    bool was_interrupted_writing(Range range);

private:
    FaultAttribution fault_attribution_;
    SerialMutex serial_mutex_;
    Mutex<LockRank::leaf> interrupted_mutex_;
    std::vector<Range> interrupted_writes_;
    alignas(64) Lock lock_;
    PendingWork foreign_work_;
};

} // namespace gpumem
