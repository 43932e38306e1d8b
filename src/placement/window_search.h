// Finds the run of slots that takes the fewest driver calls to turn into one hole.
#pragma once

#include "placement/page_map.h"

namespace gpumem {

/// One sweep over the slots that are not the homes of busy pages, with a window that slides.
class WindowSearch {
public:
    WindowSearch(PageMap &map, std::span<const PageMap::Hole> holes, const PageMap::Need &need);
    WindowSearch(const WindowSearch &) = delete;
    WindowSearch &operator=(const WindowSearch &) = delete;
    ~WindowSearch();

    std::optional<PageMap::Plan> plan();

private:
    using PageId = PageMap::PageId;
    using SlotIndex = PageMap::SlotIndex;

    using PageState = PageMap::PageState;

    struct Window {
        SlotIndex first = 0;
        SlotIndex end = 0;
    };

    struct Choice {
        std::optional<Window> window;
        int64_t cost;
    };

    void note_hole(uint32_t index, bool is_offered) noexcept;
    void slide_over(Window run, uint64_t preferred_slots, Choice &best) noexcept;
    bool is_fixed(SlotIndex slot) const noexcept;
    template <int Sign>
    int64_t cost_change(SlotIndex slot) noexcept;
    std::optional<Window> cheapest_window() noexcept;
    void keep_mapped_pages(Window window, PageMap::Plan &plan);
    void fill_empty_slots(PageMap::Plan &plan);
    void list_takes(PageMap::Plan &plan) const;

    PageMap &map_;
    std::span<const PageMap::Hole> holes_;
    PageMap::Need need_;
    uint64_t size_; // what a window and the partial pages beside it must add up to
    std::vector<PageId> loose_pages_;
    std::vector<PageState> &pages_;
    std::vector<PageMap::PartialPage> &partial_;
};

} // namespace gpumem
