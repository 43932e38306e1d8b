// Which page is mapped at which address, and the cheapest way to line up idle pages.
#pragma once

#include "base/range.h"

#include <optional>
#include <span>
#include <vector>

namespace gpumem {

/// Address space is a row of page-sized slots. A page is in use at one slot, its home, but it stays
/// mapped at its earlier homes too: such an alias takes no memory, and if the page is idle when the
/// same addresses are wanted again, it moves back with no driver call. Programs repeat their
/// patterns, so most moves are of that kind.
class PageMap {
public:
    using PageId = uint32_t;
    static constexpr PageId no_page = UINT32_MAX;

    /// A free block of some heap. Only the asking heap's own can be extended by partial pages.
    struct Hole {
        Range range;
        bool is_own;
    };

    struct Need {
        uint64_t size;
        uint64_t alignment;
        /// New pages that are preferred to moving idle ones.
        uint64_t welcome_pages;
        bool may_use_loose_pages = true;
    };

    /// Makes `window` a hole of the asking heap that, with its neighbours, serves the need.
    struct Plan {
        Range window;
        /// For each slot of the window. `no_page` asks for a new one.
        std::vector<PageId> pages;
        uint64_t new_pages = 0;

        /// What must first be taken out of the holes. The parts of one hole come highest first.
        struct Take {
            size_t hole;
            Range range;
        };
        std::vector<Take> takes;
    };

    explicit PageMap(uint64_t page_size) noexcept : page_size_(page_size) {}

    uint64_t page_size() const noexcept { return page_size_; }
    uint64_t page_count() const noexcept { return homes_.size() - spare_ids_.size(); }

    void add_region(Range addresses);
    bool contains(uint64_t address) const noexcept { return slot_at(address) != no_slot; }
    bool is_mapped(uint64_t address) const noexcept {
        return contains(address) && page_at(address) < barrier;
    }

    /// A page must be mapped there.
    bool is_home(uint64_t address) const noexcept {
        return homes_[page_at(address)] == slot_at(address);
    }

    /// Empty if no addresses are left.
    std::optional<Plan> plan(std::span<const Hole> holes, const Need &need);

    /// A new page is loose: it has no home, and any plan may use it.
    PageId add_page();
    /// It must be loose, and mapped nowhere.
    void remove_page(PageId page) noexcept;
    std::vector<PageId> loose_pages() const;
    uint64_t loose_count() const noexcept { return loose_count_; }

    /// Makes the pages at these addresses loose. Work may still reach them there, so the addresses
    /// stay as they are until `end_epoch(epoch)`.
    void loosen(Range addresses, uint64_t epoch) noexcept;
    /// Epochs count up from 1, and end in that order.
    void end_epoch(uint64_t epoch) noexcept { ended_epoch_ = epoch; }

    /// Makes these addresses the homes of the loose pages that are mapped there.
    void assign_homes(Range addresses) noexcept;

    PageId page_at(uint64_t address) const noexcept { return slots_[slot_at(address)].page; }
    void set_page_at(uint64_t address, PageId page) noexcept {
        slots_[slot_at(address)].page = page;
    }

    template <typename Visitor>
    void for_each_page(Visitor &&visit) const {
        for (PageId page = 0; page < homes_.size(); ++page) {
            if (homes_[page] != no_slot) {
                visit(page);
            }
        }
    }

    /// Visits `(address, page)` for each mapping. The visitor may call `set_page_at`.
    template <typename Visitor>
    void for_each_mapping(Visitor &&visit) const {
        for (SlotIndex slot = 0; slot < slots_.size(); ++slot) {
            if (slots_[slot].page < barrier) {
                visit(address_of(slot), slots_[slot].page);
            }
        }
    }

    /// Adds runs of addresses that have each mapped page once: at its home, or if it is loose at an
    /// alias. They come in no order, and may touch.
    void list_runs(std::vector<Range> &out) const;

    /// Throws INTERNAL if the records contradict each other.
    void check_invariants() const;

private:
    friend class WindowSearch;

    using SlotIndex = uint32_t;
    static constexpr SlotIndex no_slot = UINT32_MAX;
    static constexpr SlotIndex loose = no_slot - 1;
    /// In the last slot of each region, so that no block spans two.
    static constexpr PageId barrier = no_page - 1;

    struct Slot {
        PageId page = no_page;
        uint64_t epoch = 0; // in which it last stopped being a home
    };
    struct Region {
        Range addresses;
        SlotIndex first_slot;
    };

    /// What a search knows of a page.
    struct PageState {
        static constexpr uint32_t busy = UINT32_MAX;
        static constexpr uint32_t in_no_hole = busy - 1;

        uint32_t hole = busy;     // an idle page's, or `in_no_hole` if it is loose
        uint16_t slots = 0;       // in the window, that map it
        uint16_t fixed_slots = 0; // those among them that cannot be unmapped now
        bool chosen = false;
    };
    /// The free bytes that the asking heap has at the two ends of a partly used page.
    struct PartialPage {
        uint32_t at_start = 0;
        uint32_t at_end = 0;
    };

    void set_home_bit(SlotIndex slot, bool is_home) noexcept {
        uint64_t &word = home_bits_[slot / 64];
        word = (word & ~(uint64_t{1} << slot % 64)) | (static_cast<uint64_t>(is_home) << slot % 64);
    }
    /// The first slot from `slot` on whose bit is `is_home`, or else the number of slots.
    SlotIndex next_with_home_bit(SlotIndex slot, bool is_home) const noexcept;

    SlotIndex slot_at(uint64_t address) const noexcept;
    uint64_t address_of(SlotIndex slot) const noexcept;
    void extend(uint64_t count);

    uint64_t page_size_;
    std::vector<Region> regions_;
    std::vector<Slot> slots_;      // of the last region, only as many as have been considered
    SlotIndex used_slots_ = 0;     // none from here on has ever been a home
    std::vector<SlotIndex> homes_; // by page: a slot, `loose`, or `no_slot` for a spare id
    std::vector<PageId> spare_ids_;
    uint64_t loose_count_ = 0;
    uint64_t ended_epoch_ = 0;
    std::vector<uint64_t> home_bits_; // by slot, so that a search skips 64 homes at a time

    // A search leaves these as it found them, so it does not pay for the size of the pool.
    std::vector<PageState> page_states_;
    std::vector<PartialPage> partial_pages_; // by slot
};

} // namespace gpumem
