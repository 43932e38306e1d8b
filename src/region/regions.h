// A context's regions, by name.
#pragma once

#include "region/region.h"

namespace gpumem {

/// A region is never destroyed before its context, so plain references to it are safe.
class Regions {
public:
    explicit Regions(ContextMemory &context_memory) noexcept : context_memory_(context_memory) {}

    Region &find_or_make(const char *name);
    /// The region whose addresses include that one, or null.
    Region *at(uint64_t address);

private:
    ContextMemory &context_memory_;
    Mutex<LockRank::registry> mutex_;
    std::map<std::string, Region, std::less<>> by_name_;
};

} // namespace gpumem
