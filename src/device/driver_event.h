// One CUevent.
#pragma once

#include "base/deadline.h"
#include "device/device.h"

namespace gpumem {

class DriverEvent {
public:
    /// Creates one with these CUevent_flags.
    DriverEvent(std::shared_ptr<Device> device, unsigned flags);
    /// Borrows one.
    DriverEvent(std::shared_ptr<Device> device, CUevent borrowed) noexcept;
    DriverEvent(const DriverEvent &) = delete;
    DriverEvent &operator=(const DriverEvent &) = delete;
    ~DriverEvent();

    Device &device() const noexcept { return *device_; }
    CUevent raw() const noexcept { return raw_; }

    bool query() const;
    void wait(const Deadline &deadline) const;

private:
    std::shared_ptr<Device> device_;
    CUevent raw_ = nullptr;
    bool owned_;
};

} // namespace gpumem
