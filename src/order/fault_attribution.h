// Says which work may have caused a fault.
#pragma once

#include "base/spin_lock.h"
#include "order/mark.h"

#include <list>
#include <map>
#include <string>

namespace gpumem {

/// The timelines of all of a device's contexts.
class FaultAttribution {
public:
    void add(Timeline &timeline);
    void remove(Timeline &timeline) noexcept;

    /// The end of a fault's message. Makes no driver call.
    std::string describe();

    /// The end of the work on each stream, unless that is known to be done.
    MarkSet tails();

private:
    SpinLock<LockRank::fault> lock_;
    std::list<Timeline *> timelines_; // oldest first, which is their order in a message
    std::map<Timeline *, std::list<Timeline *>::iterator> places_;
};

} // namespace gpumem
