#include "sim/regions.h"

#include "sim/address_range.h"
#include "sim/peers.h"

#include <map>

namespace gpumem::sim {
namespace {

using Regions = std::map<Address, Region>;

Regions &regions() {
    return immortal<Regions>();
}

// Whether the range is covered with no gap by regions that pass the test. Only mappings can be
// put end to end: two allocations that touch by chance are still two.
template <typename Test>
bool is_covered(Address address, std::uint64_t size, Test passes) {
    const Region *region = region_at(address);
    while (region != nullptr && passes(*region)) {
        if (size <= region->end() - address) {
            return true;
        }
        const Region *next = region_at(region->end());
        const bool continues = next != nullptr && next->kind == MemoryKind::mapped &&
                               region->kind == MemoryKind::mapped;
        region = continues ? next : nullptr;
    }
    return false;
}

} // namespace

Region::Region(MemoryKind region_kind, Address region_start, std::uint64_t region_size,
               const Context &owner)
    : kind(region_kind), start(region_start), size(region_size), context(owner) {
    if (kind == MemoryKind::device || kind == MemoryKind::global) {
        readers.set(owner.device->ordinal);
    } else if (kind != MemoryKind::mapped) {
        readers.set();
    }
    writers = readers;
}

bool Region::is_on_host() const {
    return kind == MemoryKind::pinned || kind == MemoryKind::registered || device() == nullptr;
}

Region &add_region(Region region) {
    const Address start = region.start;
    return regions().emplace(start, std::move(region)).first->second;
}

void remove_region(Address start) {
    regions().erase(start);
}

void drop_regions(const Context &context) {
    std::erase_if(regions(),
                  [&](const auto &entry) { return entry.second.context.id == context.id; });
}

Region *region_at(Address address) {
    const auto after = regions().upper_bound(address);
    if (after == regions().begin()) {
        return nullptr;
    }
    Region &region = std::prev(after)->second;
    return address < region.end() ? &region : nullptr;
}

const Region *first_region_in(Address address, std::uint64_t size) {
    if (const Region *region = region_at(address)) {
        return region;
    }
    const auto after = regions().upper_bound(address);
    return after != regions().end() && after->first - address < size ? &after->second : nullptr;
}

bool overlaps_region(Address address, std::uint64_t size) {
    return first_region_in(address, size) != nullptr;
}

Operand::Operand(Address address, std::uint64_t size, Use use, const Device &accessor)
    : address_(address), size_(size), use_(use), accessor_(accessor.ordinal),
      pageable_(region_at(address) == nullptr) {
    require(address != 0 && size <= UINTPTR_MAX - address);
    require(pageable_ ? AddressRange::at(address) == nullptr
                      : is_covered(address, size, [](const Region &) { return true; }));
    was_accessible_ = is_accessible();
    if (!was_accessible_) {
        const Region &region = *region_at(address);
        require(region.is_on_host() || region.device() == &accessor);
    }
}

bool Operand::is_accessible(std::uint64_t queued) const {
    const auto allows = [&](const Region &region) {
        const Accessors &allowed = use_ == Use::write ? region.writers : region.readers;
        return (region.serial < serial_ ||
                (region.kind == MemoryKind::mapped && region.serial < queued)) &&
               (allowed[accessor_] ||
                (region.kind == MemoryKind::device && peers_of(region.context)[accessor_]));
    };
    return pageable_ || (was_accessible_ && is_covered(address_, size_, allows));
}

} // namespace gpumem::sim
