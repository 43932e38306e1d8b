// Device memory that is held so that a rescue's helper will have room. It is taken, and not merely
// left alone, since other libraries would use it.
#pragma once

#include "base/lock_order.h"
#include "pool/virtual_memory.h"

namespace gpumem::rescue {

class Headroom {
public:
    explicit Headroom(Device &device) noexcept : device_(device) {}
    Headroom(const Headroom &) = delete;
    Headroom &operator=(const Headroom &) = delete;
    ~Headroom() { release(); }

    /// Does nothing on a device that cannot map pages, as nothing there can be rescued.
    void keep_at_least(uint64_t bytes);
    void release() noexcept;

private:
    Device &device_;
    Mutex<LockRank::registry> mutex_;
    std::optional<VirtualMemory> memory_;
    std::vector<VirtualMemory::Page> pages_;
    uint64_t bytes_ = 0;
};

} // namespace gpumem::rescue
