// Says which work may have caused a fault.
#pragma once

#include "base/spin_lock.h"

#include <string>
#include <vector>

namespace gpumem {

class Timeline;

/// The timelines of all of a device's contexts.
class FaultAttribution {
public:
    void add(Timeline &timeline);
    void remove(Timeline &timeline) noexcept;

    /// The end of a fault's message. Makes no driver call.
    std::string describe();

private:
    SpinLock<LockRank::fault> lock_;
    std::vector<Timeline *> timelines_;
};

} // namespace gpumem
