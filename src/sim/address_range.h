// Address space that the simulator has taken from the system.
#pragma once

#include "sim/state.h"

namespace gpumem::sim {

// Any access to it crashes, except where Pages are mapped.
class AddressRange {
public:
    // Fails if the system refuses. `hint` is a wish, and may be 0.
    AddressRange(std::uint64_t size, std::uint64_t alignment, Address hint = 0);
    AddressRange(const AddressRange &) = delete;
    AddressRange &operator=(const AddressRange &) = delete;
    ~AddressRange();

    // The range that holds an address, or null.
    static const AddressRange *at(Address address);

    Address start() const { return start_; }
    std::uint64_t size() const { return size_; }

private:
    Address start_ = 0;
    std::uint64_t size_;
};

// Takes away whatever is mapped in part of a range. False if the process has too many mappings.
bool make_inaccessible(Address address, std::uint64_t size);

} // namespace gpumem::sim
