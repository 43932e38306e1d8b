// State that all the contexts on one device share.
#pragma once

#include "base/immortal.h"
#include "device/device.h"

#include <map>
#include <memory>

namespace gpumem {

/// The device's one T, which is made from `arguments` if nobody holds it now.
template <typename T, typename... Arguments>
std::shared_ptr<T> shared_on(const std::shared_ptr<Device> &device, Arguments &&...arguments) {
    struct Instances {
        Mutex<LockRank::leaf> mutex;
        std::map<std::weak_ptr<Device>, std::weak_ptr<T>, std::owner_less<>> by_device;
    };
    static Immortal<Instances> instances;
    const std::lock_guard lock(instances->mutex);
    std::erase_if(instances->by_device, [](const auto &entry) { return entry.second.expired(); });
    std::weak_ptr<T> &known = instances->by_device[device];
    std::shared_ptr<T> instance = known.lock();
    if (!instance) {
        known = instance = std::make_shared<T>(std::forward<Arguments>(arguments)...);
    }
    return instance;
}

} // namespace gpumem
