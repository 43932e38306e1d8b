// The page map and its window search, against a model that keeps every granule and tries every
// window.
#include "placement/page_map.h"

#include "base/error.h"
#include "placement/block_heap.h"
#include "support/catch.h"

#include <algorithm>
#include <map>
#include <random>
#include <set>

namespace gpumem::page_map_tests {
namespace {

using PageId = PageMap::PageId;
using Plan = PageMap::Plan;

constexpr uint64_t grain = BlockHeap::granule;
constexpr uint64_t page = 4 * grain;
constexpr uint64_t base = gibibyte;
constexpr size_t region_slots = 24;
constexpr size_t most_regions = 2;

constexpr uint64_t address_at(size_t slot) {
    return base + slot * page;
}

constexpr size_t slot_of(uint64_t address) {
    return (address - base) / page;
}

enum class Grain { absent, used, own_hole, other_hole };

struct ModelSlot {
    PageId id = PageMap::no_page;
    uint64_t epoch = 0;
};

// How often each case came up, since a run that meets none of them proves little.
struct Tally {
    int refusals = 0;
    int moves_back = 0;
    int remappings = 0;
    int partial_pages = 0;
};

// Drives a map as a pool does. Its regions touch, so only the map keeps a window inside one.
class Model {
public:
    Model(unsigned seed, Tally &tally) : random_(seed), tally_(tally) {}

    void step() {
        const uint64_t choice = below(100);
        if (choice < 42) {
            allocate({grain * (1 + below(22)), grain << (below(4) == 0 ? below(5) : 0), below(2)});
        } else if (choice < 80) {
            free_a_block();
        } else if (choice < 92) {
            ended_epoch_ += below(epoch_ - ended_epoch_ + 1);
            map_.end_epoch(ended_epoch_);
        } else if (choice < 98) {
            loosen_an_idle_page();
        } else {
            remove_loose_pages();
        }
        map_.check_invariants();
        compare_records();
    }

private:
    uint64_t below(uint64_t bound) { return random_() % bound; }
    Grain &grain_at(uint64_t address) { return grains_.at((address - base) / grain); }
    bool is_home(size_t slot) { return grain_at(address_at(slot)) != Grain::absent; }
    bool is_fixed(size_t slot) { return is_home(slot) || slots_[slot].epoch > ended_epoch_; }

    void paint(Range range, Grain state) {
        std::fill_n(&grain_at(range.begin), range.size() / grain, state);
    }

    std::vector<PageMap::Hole> find_holes() const {
        std::vector<PageMap::Hole> holes;
        for (size_t first = 0, end = 0; first < grains_.size(); first = end) {
            while (end < grains_.size() && grains_[end] == grains_[first]) {
                ++end;
            }
            if (grains_[first] == Grain::own_hole || grains_[first] == Grain::other_hole) {
                holes.push_back({{base + first * grain, base + end * grain},
                                 grains_[first] == Grain::own_hole});
            }
        }
        return holes;
    }

    // The homes of the pages that lie wholly in a hole.
    std::map<PageId, uint64_t> idle_homes() const {
        std::map<PageId, uint64_t> homes;
        for (const PageMap::Hole &hole : find_holes()) {
            const Range whole = whole_pages(hole.range, page);
            for (uint64_t address = whole.begin; address < whole.end; address += page) {
                homes[slots_[slot_of(address)].id] = address;
            }
        }
        return homes;
    }

    // Whether some run of slots could serve the need with no help from partly used pages.
    bool has_window(const PageMap::Need &need, bool with_driver_calls) {
        const uint64_t slack = need.alignment - (need.alignment < page ? grain : page);
        const size_t count = align_up(need.size + slack, page) / page;
        const auto homes = idle_homes();
        for (size_t first = 0; first + count <= slots_.size(); ++first) {
            bool serves = first % region_slots + count < region_slots;
            std::set<PageId> kept;
            for (size_t slot = first; serves && slot < first + count; ++slot) {
                const PageId id = slots_[slot].id;
                if (!with_driver_calls || is_fixed(slot)) {
                    serves = (homes.contains(id) || loose_.contains(id)) && kept.insert(id).second;
                }
            }
            if (serves) {
                return true;
            }
        }
        return false;
    }

    void allocate(const PageMap::Need &need) {
        CAPTURE(need.size, need.alignment, need.welcome_pages);
        const std::vector<PageMap::Hole> holes = find_holes();
        const std::optional<Plan> plan = map_.plan(holes, need);
        if (!plan) {
            REQUIRE_FALSE(has_window(need, true));
            ++tally_.refusals;
            add_region();
            return;
        }
        check_window(*plan, need);
        check_pages(*plan, need);
        check_takes(*plan, holes);
        carry_out(*plan);
        place_block(plan->window, need);
    }

    void add_region() {
        if (slots_.size() < most_regions * region_slots) {
            map_.add_region({address_at(slots_.size()), address_at(slots_.size() + region_slots)});
            slots_.resize(slots_.size() + region_slots);
            grains_.resize(slots_.size() * page / grain, Grain::absent);
        }
    }

    void check_window(const Plan &plan, const PageMap::Need &need) {
        const size_t first = slot_of(plan.window.begin);
        REQUIRE(plan.window == Range{address_at(first), address_at(first + plan.pages.size())});
        REQUIRE(first % region_slots + plan.pages.size() < region_slots);
        bool calls_driver = false;
        for (size_t index = 0; index < plan.pages.size(); ++index) {
            const PageId mapped = slots_.at(first + index).id;
            const bool stays = mapped != PageMap::no_page && mapped == plan.pages[index];
            REQUIRE((stays || !is_fixed(first + index)));
            calls_driver = calls_driver || !stays;
            tally_.moves_back += stays && !is_home(first + index);
            tally_.remappings += !stays && mapped != PageMap::no_page;
        }
        REQUIRE_FALSE((calls_driver && has_window(need, false)));
    }

    // Loose pages come first, then welcome new ones, then idle ones, and only then more new ones.
    void check_pages(const Plan &plan, const PageMap::Need &need) {
        std::set<PageId> spare = loose_;
        for (const auto &[id, home] : idle_homes()) {
            spare.insert(id);
        }
        uint64_t new_pages = 0;
        bool remaps_an_idle_page = false;
        size_t slot = slot_of(plan.window.begin);
        for (const PageId id : plan.pages) {
            if (id == PageMap::no_page) {
                ++new_pages;
            } else {
                REQUIRE(spare.erase(id) == 1);
                remaps_an_idle_page |= id != slots_[slot].id && !loose_.contains(id);
            }
            ++slot;
        }
        const bool leaves_a_loose_page = std::any_of(loose_.begin(), loose_.end(),
                                                     [&](PageId id) { return spare.contains(id); });
        REQUIRE(plan.new_pages == new_pages);
        REQUIRE_FALSE((leaves_a_loose_page && (new_pages != 0 || remaps_an_idle_page)));
        REQUIRE_FALSE((remaps_an_idle_page && new_pages < need.welcome_pages));
        REQUIRE((new_pages <= need.welcome_pages || spare.empty()));
    }

    void check_takes(const Plan &plan, std::vector<PageMap::Hole> holes) const {
        std::set<uint64_t> wanted;
        for (const auto &[id, home] : idle_homes()) {
            if (std::count(plan.pages.begin(), plan.pages.end(), id) != 0) {
                wanted.insert(home);
            }
        }
        for (const Plan::Take &take : plan.takes) {
            Range &rest = holes.at(take.hole).range;
            REQUIRE(rest.contains(take.range));
            rest.end = take.range.begin;
            for (uint64_t address = take.range.begin; address != take.range.end; address += page) {
                REQUIRE(wanted.erase(address) == 1);
            }
        }
        REQUIRE(wanted.empty());
    }

    void loosen(Range range) {
        map_.loosen(range, ++epoch_);
        paint(range, Grain::absent);
        for (size_t slot = slot_of(range.begin); slot < slot_of(range.end); ++slot) {
            slots_[slot].epoch = epoch_;
            loose_.insert(slots_[slot].id);
        }
    }

    void carry_out(const Plan &plan) {
        for (const Plan::Take &take : plan.takes) {
            loosen(take.range);
        }
        size_t slot = slot_of(plan.window.begin);
        for (PageId id : plan.pages) {
            if (id == PageMap::no_page) {
                id = map_.add_page();
                REQUIRE(pages_.insert(id).second);
            }
            map_.set_page_at(address_at(slot), id);
            slots_[slot++].id = id;
            loose_.erase(id);
        }
        map_.assign_homes(plan.window);
        paint(plan.window, Grain::own_hole);
    }

    void place_block(Range window, const PageMap::Need &need) {
        const std::vector<PageMap::Hole> holes = find_holes();
        const auto hole = std::find_if(holes.begin(), holes.end(), [&](const PageMap::Hole &each) {
            return each.range.contains(window);
        });
        REQUIRE(hole != holes.end());
        const uint64_t begin = align_up(hole->range.begin, need.alignment);
        const Range block{begin, begin + need.size};
        REQUIRE(hole->range.contains(block));
        tally_.partial_pages += window.size() < need.size;
        paint(block, Grain::used);
        blocks_.push_back(block);
    }

    void free_a_block() {
        if (!blocks_.empty()) {
            std::swap(blocks_[below(blocks_.size())], blocks_.back());
            // The holes of two heaps in one page would keep it from ever being idle.
            const Range block = blocks_.back();
            paint(block, Grain::own_hole);
            if (const Range whole = whole_pages(block, page); !whole.empty() && below(3) == 0) {
                paint(whole, Grain::other_hole);
            }
            blocks_.pop_back();
        }
    }

    void loosen_an_idle_page() {
        if (const auto homes = idle_homes(); !homes.empty()) {
            const uint64_t home =
                std::next(homes.begin(), static_cast<ptrdiff_t>(below(homes.size())))->second;
            loosen({home, home + page});
        }
    }

    void remove_loose_pages() {
        ended_epoch_ = epoch_;
        map_.end_epoch(epoch_);
        for (size_t slot = 0; slot < slots_.size(); ++slot) {
            if (loose_.contains(slots_[slot].id)) {
                slots_[slot].id = PageMap::no_page;
                map_.set_page_at(address_at(slot), PageMap::no_page);
            }
        }
        for (const PageId id : loose_) {
            map_.remove_page(id);
            pages_.erase(id);
        }
        loose_.clear();
    }

    void compare_records() const {
        std::vector<PageId> mapped(slots_.size(), PageMap::no_page);
        map_.for_each_mapping(
            [&](uint64_t address, PageId id) { mapped.at(slot_of(address)) = id; });
        REQUIRE(std::ranges::equal(mapped, slots_, {}, {}, &ModelSlot::id));
        std::vector<PageId> pages;
        map_.for_each_page([&](PageId id) { pages.push_back(id); });
        REQUIRE(std::ranges::equal(pages, pages_));
        REQUIRE(map_.page_count() == pages_.size());
        REQUIRE(std::ranges::equal(map_.loose_pages(), loose_));
    }

    PageMap map_{page};
    std::mt19937_64 random_;
    Tally &tally_;
    std::vector<ModelSlot> slots_;
    std::vector<Grain> grains_;
    std::vector<Range> blocks_;
    std::set<PageId> pages_;
    std::set<PageId> loose_;
    uint64_t epoch_ = 0;
    uint64_t ended_epoch_ = 0;
};

} // namespace

TEST_CASE("random plans serve their need, spare what work may reach, and waste no page") {
    Tally tally;
    for (unsigned seed = 1; seed <= 6; ++seed) {
        Model model(seed, tally);
        for (int step = 0; step < 500; ++step) {
            CAPTURE(seed, step);
            model.step();
        }
    }
    CHECK(tally.refusals > 50);
    CHECK(tally.moves_back > 50);
    CHECK(tally.remappings > 50);
    CHECK(tally.partial_pages > 50);
}

TEST_CASE("a page map that contradicts itself fails its own check") {
    PageMap map(page);
    map.add_region({base, address_at(region_slots)});
    const std::optional<Plan> plan = map.plan({}, {page, grain, 1});
    REQUIRE(plan);
    const PageId id = map.add_page();
    map.set_page_at(plan->window.begin, id);
    map.check_invariants();

    SECTION("a removed page is still mapped") {
        map.remove_page(id);
    }
    SECTION("a page is not mapped at its home") {
        map.assign_homes(plan->window);
        map.set_page_at(plan->window.begin, PageMap::no_page);
    }
    CHECK_THROWS_AS(map.check_invariants(), Error);
}

} // namespace gpumem::page_map_tests
