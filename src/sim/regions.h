// Every range of addresses that a device can name, and who may read or write it.
#pragma once

#include "sim/context.h"
#include "sim/hints.h"
#include "sim/pages.h"

#include <bitset>

namespace gpumem::sim {

enum class MemoryKind {
    device,     // cuMemAlloc
    managed,    // cuMemAllocManaged
    pinned,     // cuMemHostAlloc
    registered, // cuMemHostRegister
    global,     // a module's variable
    mapped,     // cuMemMap
};

// One bit for each device, and a last one for the host.
using Accessors = std::bitset<max_devices + 1>;
constexpr std::size_t host_accessor = max_devices;

struct Region {
    // Open to every device, except for device memory, which is open to its own.
    Region(MemoryKind region_kind, Address region_start, std::uint64_t region_size,
           const Context &owner);

    Address end() const { return start + size; }
    bool is_on_host() const;

    // Whose memory it is, or whose context pinned it. Null for mapped host pages.
    Device *device() const { return kind == MemoryKind::mapped ? pages->device() : context.device; }

    MemoryKind kind;
    Address start;
    std::uint64_t size;
    Context context; // none for a mapping
    Accessors readers;
    Accessors writers;
    std::uint64_t serial = next_serial();

    std::shared_ptr<Pages> pages;    // none if the memory is the caller's or a module's
    std::shared_ptr<void> placement; // keeps an allocation's addresses
    HintRuns hints;                  // for managed memory
    Counted counted;
};

Region &add_region(Region region);
void remove_region(Address start);
void drop_regions(const Context &context);

// The region that holds an address, or null.
Region *region_at(Address address);

// The lowest region that overlaps a range, or null.
const Region *first_region_in(Address address, std::uint64_t size);
bool overlaps_region(Address address, std::uint64_t size);

// The bytes that a copy or a fill reads or writes, as they were when it was queued.
class Operand {
public:
    enum class Use { read, write };

    // Fails unless the bytes are pageable, inside one allocation, or in mappings with no gap.
    // `accessor` is the device that does the work. It also fails if they are another device's, and
    // `accessor` has not been given access.
    Operand(Address address, std::uint64_t size, Use use, const Device &accessor);

    Address address() const { return address_; }

    // False if access was never granted, or the memory has since been unmapped or replaced. Pages
    // that were mapped before `queued` count, so a graph's replay reaches new pages at old
    // addresses.
    bool is_accessible(std::uint64_t queued = 0) const;

private:
    Address address_;
    std::uint64_t size_;
    Use use_;
    int accessor_;
    std::uint64_t serial_ = next_serial();
    bool pageable_;
    bool was_accessible_ = true;
};

} // namespace gpumem::sim
