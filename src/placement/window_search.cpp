#include "placement/window_search.h"

#include <algorithm>
#include <numeric>

namespace gpumem {
namespace {

// What it costs to bring one slot into a window, in microseconds of driver time.
constexpr int64_t moving_back = 1;
constexpr int64_t mapping = 35;
constexpr int64_t unmapping_and_mapping = 58;
constexpr int64_t impossible = int64_t{1} << 36;

/// Fresh addresses are the cheapest to map, and keep more aliases. Past this many slots for each
/// page they are used only if nothing else will do, which bounds the addresses and this search.
constexpr uint64_t slots_per_page = 4;
constexpr uint64_t most_alias_slots = 8192;
constexpr int64_t last_resort = int64_t{1} << 32;

/// Once it has a window, a search ends after about this many slots.
constexpr uint64_t most_slots_tried = 8192;

} // namespace

WindowSearch::WindowSearch(PageMap &map, std::span<const PageMap::Hole> holes,
                           const PageMap::Need &need)
    : map_(map), holes_(holes), need_(need),
      size_(need.size + need.alignment - std::min(need.alignment, map.page_size())),
      loose_pages_(need.may_use_loose_pages ? map.loose_pages() : std::vector<PageId>()),
      pages_(map.page_states_), partial_(map.partial_pages_) {
    for (const PageId page : loose_pages_) {
        pages_[page].hole = PageState::in_no_hole;
    }
    for (uint32_t index = 0; index < holes.size(); ++index) {
        note_hole(index, true);
    }
}

WindowSearch::~WindowSearch() {
    for (const PageId page : loose_pages_) {
        pages_[page] = {};
    }
    for (uint32_t index = 0; index < holes_.size(); ++index) {
        note_hole(index, false);
    }
}

/// Offers a hole's pages to the search, or takes that back.
void WindowSearch::note_hole(uint32_t index, bool is_offered) noexcept {
    const PageMap::Hole &hole = holes_[index];
    const uint64_t page_size = map_.page_size();
    const Range whole = whole_pages(hole.range, page_size);
    if (whole.begin > whole.end) {
        return; // inside one page
    }
    const SlotIndex first = map_.slot_at(whole.begin);
    const auto end = static_cast<SlotIndex>(first + whole.size() / page_size);
    for (SlotIndex slot = first; slot < end; ++slot) {
        pages_[map_.slots_[slot].page] = is_offered ? PageState{index} : PageState{};
        map_.set_home_bit(slot, !is_offered);
    }
    if (hole.is_own && need_.alignment < page_size) {
        if (hole.range.begin != whole.begin) {
            partial_[first - 1].at_end =
                is_offered ? static_cast<uint32_t>(
                                 align_down(whole.begin - hole.range.begin, need_.alignment))
                           : 0;
        }
        if (hole.range.end != whole.end) {
            partial_[end].at_start =
                is_offered ? static_cast<uint32_t>(hole.range.end - whole.end) : 0;
        }
    }
}

/// Whether work may be reaching the slot's page at this address.
inline bool WindowSearch::is_fixed(SlotIndex slot) const noexcept {
    const PageMap::Slot &state = map_.slots_[slot];
    return map_.homes_[state.page] == slot || state.epoch > map_.ended_epoch_;
}

/// Adds a slot to the window, or with a negative sign takes it out again.
template <int Sign>
inline int64_t WindowSearch::cost_change(SlotIndex slot) noexcept {
    const PageId page = map_.slots_[slot].page;
    if (page >= PageMap::barrier) {
        return Sign * (page == PageMap::no_page ? mapping : impossible);
    }
    const bool fixed = is_fixed(slot);
    PageState &state = pages_[page];
    if (state.hole == PageState::busy) {
        return Sign * (fixed ? impossible : unmapping_and_mapping);
    }

    // A page can serve only one of its slots. Any other must be unmapped for another page.
    const auto count = [&] {
        state.slots = static_cast<uint16_t>(state.slots + Sign);
        state.fixed_slots = static_cast<uint16_t>(state.fixed_slots + (fixed ? Sign : 0));
    };
    if constexpr (Sign < 0) {
        count();
    }
    const bool in_place = map_.homes_[page] == slot && holes_[state.hole].is_own;
    const int64_t cost = (in_place ? 0 : moving_back) +
                         (state.slots != 0 ? unmapping_and_mapping : 0) +
                         (fixed && state.fixed_slots != 0 ? impossible : 0);
    if constexpr (Sign > 0) {
        count();
    }
    return Sign * cost;
}

std::optional<WindowSearch::Window> WindowSearch::cheapest_window() noexcept {
    const uint64_t needed_slots = size_ / map_.page_size() + 1;
    const uint64_t pages = map_.page_count() + needed_slots;
    const uint64_t preferred_slots = std::max<uint64_t>(
        map_.used_slots_,
        pages + std::max(pages, std::min((slots_per_page - 1) * pages, most_alias_slots)));

    Choice best{std::nullopt, impossible};
    uint64_t tried = 0;
    for (Window run; run.end < map_.slots_.size() && !(best.window && tried > most_slots_tried);) {
        run.first = map_.next_with_home_bit(run.end, false);
        run.end = map_.next_with_home_bit(run.first, true);
        // The partial pages at its two ends add less than two slots.
        if (run.end - run.first + 3 > needed_slots) {
            slide_over(run, preferred_slots, best);
        }
        tried += run.end - run.first;
    }
    return best.window;
}

void WindowSearch::slide_over(Window run, uint64_t preferred_slots, Choice &best) noexcept {
    const uint64_t page_size = map_.page_size();
    int64_t cost = 0;
    Window window{run.first, run.first};
    for (; window.first < run.end && !(best.window && window.first - run.first > most_slots_tried);
         cost += cost_change<-1>(window.first++)) {
        const uint64_t before = window.first == 0 ? 0 : partial_[window.first - 1].at_end;
        const auto suffices = [&](SlotIndex end) {
            return end > window.first &&
                   before + (end - window.first) * page_size + partial_[end].at_start >= size_;
        };
        while (window.end > window.first && suffices(window.end - 1)) {
            cost += cost_change<-1>(--window.end);
        }
        while (window.end < run.end && !suffices(window.end)) {
            cost += cost_change<1>(window.end++);
        }
        const int64_t total = cost + (window.end > preferred_slots ? last_resort : 0);
        if (total < best.cost && suffices(window.end)) {
            best = {window, total};
        }
    }
    while (window.first < window.end) { // leaves the pages' counts at 0
        cost_change<-1>(window.first++);
    }
}

std::optional<PageMap::Plan> WindowSearch::plan() {
    const std::optional<Window> window = cheapest_window();
    if (!window) {
        return std::nullopt;
    }
    PageMap::Plan plan;
    const uint64_t begin = map_.address_of(window->first);
    plan.window = {begin, begin + (window->end - window->first) * map_.page_size()};
    plan.pages.assign(window->end - window->first, PageMap::no_page);
    keep_mapped_pages(*window, plan);
    fill_empty_slots(plan);
    list_takes(plan);
    return plan;
}

void WindowSearch::keep_mapped_pages(Window window, PageMap::Plan &plan) {
    // Fixed slots choose first, since they can have no other page.
    for (const bool fixed : {true, false}) {
        for (SlotIndex slot = window.first; slot < window.end; ++slot) {
            const PageId page = map_.slots_[slot].page;
            if (page != PageMap::no_page && pages_[page].hole != PageState::busy &&
                !pages_[page].chosen && is_fixed(slot) == fixed) {
                pages_[page].chosen = true;
                plan.pages[slot - window.first] = page;
            }
        }
    }
}

void WindowSearch::fill_empty_slots(PageMap::Plan &plan) {
    auto empty =
        static_cast<uint64_t>(std::count(plan.pages.begin(), plan.pages.end(), PageMap::no_page));
    auto next = plan.pages.begin();
    const auto offer = [&](PageId page) {
        if (empty > plan.new_pages && !pages_[page].chosen) {
            pages_[page].chosen = true;
            next = std::find(next, plan.pages.end(), PageMap::no_page);
            *next = page;
            --empty;
        }
    };
    for (const PageId page : loose_pages_) {
        offer(page);
    }
    plan.new_pages = std::min(empty, need_.welcome_pages);

    // Own pages first, as they bring no other stream's work, and small holes before large ones.
    std::vector<uint32_t> order(empty > plan.new_pages ? holes_.size() : 0);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [this](uint32_t left, uint32_t right) {
        const auto key = [](const PageMap::Hole &hole) {
            return std::tuple(!hole.is_own, hole.range.size(), hole.range.begin);
        };
        return key(holes_[left]) < key(holes_[right]);
    });
    for (const uint32_t index : order) {
        const Range whole = whole_pages(holes_[index].range, map_.page_size());
        for (uint64_t address = whole.begin; address < whole.end && empty > plan.new_pages;
             address += map_.page_size()) {
            offer(map_.page_at(address));
        }
    }
    plan.new_pages = empty;
}

void WindowSearch::list_takes(PageMap::Plan &plan) const {
    std::vector<PageMap::Plan::Take> pages;
    for (const PageId page : plan.pages) {
        if (page != PageMap::no_page && pages_[page].hole != PageState::in_no_hole) {
            const uint64_t home = map_.address_of(map_.homes_[page]);
            pages.push_back({pages_[page].hole, {home, home + map_.page_size()}});
        }
    }
    std::sort(pages.begin(), pages.end(), [](const auto &left, const auto &right) {
        return left.range.begin > right.range.begin;
    });
    for (const PageMap::Plan::Take &page : pages) {
        if (!plan.takes.empty() && plan.takes.back().hole == page.hole &&
            plan.takes.back().range.begin == page.range.end) {
            plan.takes.back().range.begin = page.range.begin;
        } else {
            plan.takes.push_back(page);
        }
    }
}

} // namespace gpumem
