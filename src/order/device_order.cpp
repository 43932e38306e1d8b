#include "order/device_order.h"

#include <algorithm>

namespace gpumem {

std::shared_ptr<Device> DeviceOrder::acquire_device(int ordinal) {
    return Device::acquire(ordinal, std::make_unique<DeviceOrder>());
}

void DeviceOrder::wait_ahead_of_driver() {
    if (const Deadline deadline = Deadline::interruptible(); !deadline.may_block()) {
        fault_attribution_.tails().wait_until_ended(deadline);
    }
}

void DeviceOrder::note_interrupted_write(Range range) {
    const std::lock_guard lock(interrupted_mutex_);
    interrupted_writes_.push_back(range);
}

bool DeviceOrder::was_interrupted_writing(Range range) {
    const std::lock_guard lock(interrupted_mutex_);
    return std::any_of(interrupted_writes_.begin(), interrupted_writes_.end(),
                       [range](Range other) { return other.overlaps(range); });
}

} // namespace gpumem
