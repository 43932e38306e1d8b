#include "sim/address_range.h"

#include <sys/mman.h>

#include <map>

namespace gpumem::sim {
namespace {

constexpr int unbacked = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
constexpr std::uint64_t largest_range = std::uint64_t{1} << 56;

using Ranges = std::map<Address, const AddressRange *>;

void give_back(Address start, Address end) {
    if (start < end) {
        munmap(to_pointer(start), end - start);
    }
}

} // namespace

AddressRange::AddressRange(std::uint64_t size, std::uint64_t alignment, Address hint)
    : size_(size) {
    require(size <= largest_range && alignment <= largest_range, CUDA_ERROR_OUT_OF_MEMORY);
    const std::uint64_t padded = size + alignment;
    void *taken = mmap(to_pointer(hint), padded, PROT_NONE, unbacked, -1, 0);
    require(taken != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);

    start_ = round_up(to_address(taken), alignment);
    give_back(to_address(taken), start_);
    give_back(start_ + size, to_address(taken) + padded);
    immortal<Ranges>().emplace(start_, this);
}

AddressRange::~AddressRange() {
    immortal<Ranges>().erase(start_);
    give_back(start_, start_ + size_);
}

const AddressRange *AddressRange::at(Address address) {
    const Ranges &ranges = immortal<Ranges>();
    const auto after = ranges.upper_bound(address);
    if (after == ranges.begin()) {
        return nullptr;
    }
    const AddressRange *range = std::prev(after)->second;
    return address - range->start_ < range->size_ ? range : nullptr;
}

bool make_inaccessible(Address address, std::uint64_t size) {
    return mmap(to_pointer(address), size, PROT_NONE, unbacked | MAP_FIXED, -1, 0) != MAP_FAILED;
}

} // namespace gpumem::sim
