// For debug mode: keeps unmapped addresses from other buffers, so that a use after free faults.
#pragma once

#include "base/lock_order.h"
#include "base/range.h"
#include "driver/driver.h"

#include <deque>
#include <mutex>

namespace gpumem {

class Quarantine {
public:
    explicit Quarantine(const Driver &driver) : driver_(driver) {}
    Quarantine(const Quarantine &) = delete;
    Quarantine &operator=(const Quarantine &) = delete;
    ~Quarantine();

    /// Takes a reservation, and frees the oldest ones if it then holds too much.
    void add(Range addresses);

private:
    void free_oldest() noexcept;

    const Driver &driver_;
    Mutex<LockRank::resources> mutex_;
    std::deque<Range> ranges_;
    uint64_t bytes_ = 0;
};

} // namespace gpumem
