#include "placement/page_map.h"

#include "base/error.h"
#include "placement/window_search.h"

#include <algorithm>
#include <bit>

namespace gpumem {

void PageMap::add_region(Range addresses) {
    regions_.reserve(regions_.size() + 1);
    if (!regions_.empty()) {
        extend(regions_.back().addresses.size() / page_size_);
    }
    regions_.push_back({addresses, static_cast<SlotIndex>(slots_.size())});
}

std::optional<PageMap::Plan> PageMap::plan(std::span<const Hole> holes, const Need &need) {
    if (regions_.empty()) {
        return std::nullopt;
    }
    const uint64_t used = used_slots_ - std::min(used_slots_, regions_.back().first_slot);
    extend(used + (need.size + need.alignment) / page_size_ + 2);
    page_states_.resize(homes_.size());
    partial_pages_.resize(slots_.size() + 1);
    return WindowSearch(*this, holes, need).plan();
}

/// Gives the last region that many slots, or all that it has.
void PageMap::extend(uint64_t count) {
    const Region &region = regions_.back();
    const uint64_t capacity = region.addresses.size() / page_size_;
    const uint64_t size = region.first_slot + std::min(count, capacity);
    if (size > slots_.size()) {
        home_bits_.resize(size / 64 + 1);
        slots_.resize(size);
        slots_.back().page = count >= capacity ? barrier : no_page;
    }
}

PageMap::PageId PageMap::add_page() {
    if (spare_ids_.empty()) {
        homes_.reserve(std::bit_ceil(homes_.size() + 1));
        spare_ids_.reserve(homes_.capacity()); // so that removing a page needs no memory
        spare_ids_.push_back(static_cast<PageId>(homes_.size()));
        homes_.push_back(no_slot);
    }
    const PageId page = spare_ids_.back();
    spare_ids_.pop_back();
    homes_[page] = loose;
    ++loose_count_;
    return page;
}

void PageMap::remove_page(PageId page) noexcept {
    homes_[page] = no_slot;
    --loose_count_;
    spare_ids_.push_back(page);
}

std::vector<PageMap::PageId> PageMap::loose_pages() const {
    std::vector<PageId> pages;
    for (PageId page = 0; pages.size() < loose_count_; ++page) {
        if (homes_[page] == loose) {
            pages.push_back(page);
        }
    }
    return pages;
}

void PageMap::loosen(Range addresses, uint64_t epoch) noexcept {
    const SlotIndex first = slot_at(addresses.begin);
    for (SlotIndex slot = first; slot < first + addresses.size() / page_size_; ++slot) {
        slots_[slot].epoch = epoch;
        homes_[slots_[slot].page] = loose;
        set_home_bit(slot, false);
        ++loose_count_;
    }
}

void PageMap::assign_homes(Range addresses) noexcept {
    const SlotIndex first = slot_at(addresses.begin);
    const auto end = static_cast<SlotIndex>(first + addresses.size() / page_size_);
    for (SlotIndex slot = first; slot < end; ++slot) {
        homes_[slots_[slot].page] = slot;
        set_home_bit(slot, true);
        --loose_count_;
    }
    used_slots_ = std::max(used_slots_, end);
}

PageMap::SlotIndex PageMap::next_with_home_bit(SlotIndex slot, bool is_home) const noexcept {
    const auto count = static_cast<SlotIndex>(slots_.size());
    for (; slot < count; slot = (slot / 64 + 1) * 64) {
        const uint64_t word = is_home ? home_bits_[slot / 64] : ~home_bits_[slot / 64];
        if (const uint64_t ahead = word >> slot % 64; ahead != 0) {
            return std::min<SlotIndex>(slot + std::countr_zero(ahead), count);
        }
    }
    return count;
}

PageMap::SlotIndex PageMap::slot_at(uint64_t address) const noexcept {
    for (const Region &region : regions_) {
        if (region.addresses.contains({address, address + 1})) {
            return region.first_slot +
                   static_cast<SlotIndex>((address - region.addresses.begin) / page_size_);
        }
    }
    return no_slot;
}

uint64_t PageMap::address_of(SlotIndex slot) const noexcept {
    const auto region =
        std::find_if(regions_.rbegin(), regions_.rend(),
                     [slot](const Region &each) { return each.first_slot <= slot; });
    return region->addresses.begin + (slot - region->first_slot) * page_size_;
}

void PageMap::list_runs(std::vector<Range> &out) const {
    for (SlotIndex first = next_with_home_bit(0, true); first < slots_.size();) {
        const SlotIndex end = next_with_home_bit(first, false);
        out.push_back({address_of(first), address_of(first) + (end - first) * page_size_});
        first = next_with_home_bit(end, true);
    }
    if (loose_count_ != 0) {
        std::vector<bool> is_listed(homes_.size());
        for_each_mapping([&](uint64_t address, PageId page) {
            if (homes_[page] == loose && !is_listed[page]) {
                is_listed[page] = true;
                out.push_back({address, address + page_size_});
            }
        });
    }
}

void PageMap::check_invariants() const {
    bool sound =
        static_cast<uint64_t>(std::count(homes_.begin(), homes_.end(), loose)) == loose_count_;
    for (PageId page = 0; page < homes_.size(); ++page) {
        sound = sound && (homes_[page] >= loose || slots_[homes_[page]].page == page);
    }
    for_each_mapping([&](uint64_t, PageId page) { sound = sound && homes_[page] != no_slot; });
    for (SlotIndex slot = 0; slot < slots_.size(); ++slot) {
        const bool is_home = slots_[slot].page < barrier && homes_[slots_[slot].page] == slot;
        sound = sound && is_home == ((home_bits_[slot / 64] >> slot % 64 & 1) != 0);
    }
    if (!sound) {
        fail(GPUMEM_ERROR_INTERNAL, "broken page map");
    }
}

} // namespace gpumem
