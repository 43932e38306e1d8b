#include "pool/mapped_range.h"

#include <algorithm>
#include <bit>

namespace gpumem {

MappedRange::~MappedRange() {
    unmap_from(0);
    if (!addresses_.empty() && quarantine_) {
        deferring_errors([this] { quarantine_->add(addresses_); });
    } else if (!addresses_.empty()) {
        memory_.unreserve(addresses_);
    }
}

bool MappedRange::reserve(uint64_t size, uint64_t alignment) {
    const DeviceScope scope(memory_.device());
    addresses_ = memory_.reserve_up_to(size, size, alignment);
    return !addresses_.empty();
}

const MappedPage *MappedRange::page_at(uint64_t address) const noexcept {
    const auto page =
        std::partition_point(pages_.begin(), pages_.end(), [address](const MappedPage &each) {
            return each.range.end <= address;
        });
    return page == pages_.end() || page->range.begin > address ? nullptr : &*page;
}

void MappedRange::append(std::span<const MappedPage> pages) {
    const DeviceScope scope(memory_.device());
    const uint64_t begin = mapped_end();
    bool mapped = true;
    for (auto page = pages.begin(); mapped && page != pages.end(); ++page) {
        const Range range{mapped_end(), mapped_end() + page->range.size()};
        pages_.reserve(std::bit_ceil(pages_.size() + 1));
        mapped = memory_.map(range, page->page);
        if (mapped) {
            pages_.push_back({range, page->page, page->descriptor});
        }
    }
    if (!mapped || !memory_.grant_access({begin, mapped_end()})) {
        fail(GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "the driver has no memory for its page tables");
    }
}

void MappedRange::unmap_from(uint64_t address) noexcept {
    for (; !pages_.empty() && pages_.back().range.begin >= address; pages_.pop_back()) {
        memory_.unmap(pages_.back().range);
    }
}

void MappedRange::admit(const Device &peer) {
    VirtualMemory widened = memory_;
    if (!widened.add_peer(peer.raw())) {
        return;
    }
    const DeviceScope scope(memory_.device());
    if (!pages_.empty() && !widened.grant_access({addresses_.begin, mapped_end()})) {
        fail(GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "the peer has no memory for its page tables");
    }
    memory_ = std::move(widened);
}

} // namespace gpumem
