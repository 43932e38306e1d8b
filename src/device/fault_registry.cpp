#include "device/fault_registry.h"

#include "base/immortal.h"
#include "base/lock_order.h"
#include "base/worker.h"

#include <map>

namespace gpumem::fault_registry {
namespace {

struct Listener {
    gpumem_fault_callback_t callback = nullptr;
    void *user_data = nullptr;
};

struct Announcement final : Task {
    int device = 0;
    Error error;

    bool is_ready() override { return true; }
    void run() override;
};

struct Entry {
    Error error;
    std::unique_ptr<Announcement> announcement;
};

struct Faults {
    Mutex<LockRank::fault_registry> mutex;
    std::map<int, Entry> entries;
    Listener listener;
};

Faults &faults() noexcept {
    static Immortal<Faults> instance;
    return *instance;
}

void Announcement::run() {
    std::unique_lock lock(faults().mutex);
    const Listener listener = faults().listener;
    lock.unlock();
    if (listener.callback != nullptr) {
        listener.callback(listener.user_data, device, error.status(), error.what());
    }
}

} // namespace

void prepare(int device) {
    const std::lock_guard lock(faults().mutex);
    Entry &entry = faults().entries[device];
    if (!entry.announcement && entry.error.status() == GPUMEM_SUCCESS) {
        entry.announcement = std::make_unique<Announcement>();
    }
}

void post(int device, const Error &error) noexcept {
    const std::lock_guard lock(faults().mutex);
    const auto found = faults().entries.find(device);
    if (found != faults().entries.end() && found->second.error.status() == GPUMEM_SUCCESS) {
        found->second.error = error;
    }
}

void announce(int device) noexcept {
    const std::lock_guard lock(faults().mutex);
    const auto found = faults().entries.find(device);
    if (found != faults().entries.end() && found->second.announcement &&
        faults().listener.callback != nullptr) {
        Entry &entry = found->second;
        entry.announcement->device = device;
        entry.announcement->error = entry.error;
        Worker::callbacks().post(std::move(entry.announcement));
    }
}

void clear(int device) noexcept {
    const std::lock_guard lock(faults().mutex);
    if (const auto found = faults().entries.find(device); found != faults().entries.end()) {
        found->second.error = Error();
    }
}

Error read(int device) noexcept {
    const std::lock_guard lock(faults().mutex);
    const auto found = faults().entries.find(device);
    return found == faults().entries.end() ? Error() : found->second.error;
}

void set_callback(gpumem_fault_callback_t callback, void *user_data) {
    const std::lock_guard lock(faults().mutex);
    faults().listener = {callback, user_data};
}

} // namespace gpumem::fault_registry
