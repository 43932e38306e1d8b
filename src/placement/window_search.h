// Finds the run of slots that takes the fewest driver calls to turn into one hole.
#pragma once

#include "placement/page_map.h"

namespace gpumem {

/// One sweep over the slots, with a window that slides.
class WindowSearch {
public:
    WindowSearch(const PageMap &map, std::span<const PageMap::Hole> holes,
                 const PageMap::Need &need);

    std::optional<PageMap::Plan> plan();

private:
    using PageId = PageMap::PageId;
    using SlotIndex = PageMap::SlotIndex;

    static constexpr uint32_t busy = UINT32_MAX;
    static constexpr uint32_t in_no_hole = busy - 1;

    struct PageState {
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
    struct Window {
        SlotIndex first = 0;
        SlotIndex end = 0;
    };

    void note_hole(uint32_t index);
    bool is_fixed(SlotIndex slot) const noexcept;
    template <int Sign>
    int64_t cost_change(SlotIndex slot) noexcept;
    std::optional<Window> cheapest_window() noexcept;
    void keep_mapped_pages(Window window, PageMap::Plan &plan);
    void fill_empty_slots(PageMap::Plan &plan);
    void list_takes(PageMap::Plan &plan) const;

    const PageMap &map_;
    std::span<const PageMap::Hole> holes_;
    PageMap::Need need_;
    std::vector<PageState> pages_;
    std::vector<PartialPage> partial_; // by slot
};

} // namespace gpumem
