#include "device/driver_event.h"

namespace gpumem {

DriverEvent::DriverEvent(std::shared_ptr<Device> device, unsigned flags)
    : device_(std::move(device)), owned_(true) {
    const EnqueueScope scope(*device_);
    device_->check(device_->driver().cuEventCreate(&raw_, flags), "cuEventCreate");
}

DriverEvent::DriverEvent(std::shared_ptr<Device> device, CUevent borrowed) noexcept
    : device_(std::move(device)), raw_(borrowed), owned_(false) {}

DriverEvent::~DriverEvent() {
    if (owned_) {
        device_->release("cuEventDestroy",
                         [this](const Driver &driver) { return driver.cuEventDestroy(raw_); });
    }
}

bool DriverEvent::query() const {
    const DeviceScope scope(*device_);
    return device_->check_done(device_->driver().cuEventQuery(raw_), "cuEventQuery");
}

void DriverEvent::wait(const Deadline &deadline) const {
    if (!deadline.may_block()) {
        deadline.poll_until([this] { return query(); });
    }
    if (deadline.is_never()) { // Even after a poll, since only this flushes the kernels' printf.
        const DeviceScope scope(*device_);
        device_->check(device_->driver().cuEventSynchronize(raw_), "cuEventSynchronize");
    }
}

} // namespace gpumem
