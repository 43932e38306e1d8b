#include "placement/block_heap.h"

#include "support/catch.h"

#include <random>

using namespace gpumem;

namespace {

constexpr uint64_t granule = BlockHeap::granule;
constexpr auto joins = BlockHeap::Joins::neighbours;

uint64_t free_bytes(const BlockHeap &heap) {
    uint64_t total = 0;
    heap.for_each_hole(granule, [&](const Block *hole) { total += hole->size; });
    return total;
}

bool any_hole_fits(const BlockHeap &heap, uint64_t size, uint64_t alignment) {
    bool fits = false;
    heap.for_each_hole(granule, [&](const Block *hole) {
        fits = fits || align_up(hole->address, alignment) + size <= hole->range().end;
    });
    return fits;
}

} // namespace

TEST_CASE("a freed block merges with both neighbours") {
    BlockHeap heap;
    heap.add_span({mebibyte, mebibyte + 3 * granule}, joins);
    Block *first = heap.allocate(granule, granule);
    Block *middle = heap.allocate(granule, granule);
    Block *last = heap.allocate(granule, granule);
    CHECK(heap.allocate(granule, granule) == nullptr);
    heap.free(first);
    heap.free(last);
    CHECK(heap.allocate(2 * granule, granule) == nullptr);
    CHECK(heap.free(middle)->range() == Range{mebibyte, mebibyte + 3 * granule});
}

TEST_CASE("the tightest hole is taken") {
    BlockHeap heap;
    heap.add_span({1 * gibibyte, 1 * gibibyte + 8 * mebibyte}, joins);
    heap.add_span({2 * gibibyte, 2 * gibibyte + 2 * mebibyte}, joins);
    heap.add_span({3 * gibibyte, 3 * gibibyte + 4 * mebibyte}, joins);
    CHECK(heap.allocate(3 * mebibyte, granule)->address == 3 * gibibyte);
    CHECK(heap.allocate(2 * mebibyte, granule)->address == 2 * gibibyte);
}

TEST_CASE("adjacent spans join only if both may") {
    BlockHeap heap;
    const auto second = GENERATE(BlockHeap::Joins::never, BlockHeap::Joins::neighbours);
    heap.add_span({mebibyte, 2 * mebibyte}, joins);
    heap.add_span({2 * mebibyte, 3 * mebibyte}, second);
    CHECK((heap.allocate(2 * mebibyte, granule) != nullptr) == (second == joins));
    heap.check_invariants();
}

TEST_CASE("blocks can be larger than 4 GiB") {
    BlockHeap heap;
    heap.add_span({gibibyte, 1025 * gibibyte}, joins);
    CHECK(heap.allocate(600 * gibibyte, granule)->range() == Range{gibibyte, 601 * gibibyte});
    CHECK(heap.allocate_thoroughly(424 * gibibyte + granule, granule) == nullptr);
    CHECK(heap.allocate_thoroughly(424 * gibibyte, granule) != nullptr);
}

TEST_CASE("random use never overlaps blocks or loses a byte") {
    std::mt19937_64 random(GENERATE(1U, 2U, 3U));
    constexpr uint64_t page = 64 * kibibyte;
    BlockHeap heap;
    std::vector<bool> in_heap(256);
    std::map<uint64_t, Block *> live;
    uint64_t expected_free = 0;

    for (int step = 0; step < 6000; ++step) {
        const uint64_t choice = random() % 100;
        if (const uint64_t index = random() % in_heap.size(); choice < 8 && !in_heap[index]) {
            heap.add_span({index * page, (index + 1) * page}, joins);
            in_heap[index] = true;
            expected_free += page;
        } else if (choice < 12) {
            Block *found = nullptr;
            heap.for_each_hole(page, [&](Block *hole) {
                found = whole_pages(hole->range(), page).empty() ? found : hole;
            });
            if (found != nullptr) {
                const Range pages = whole_pages(found->range(), page);
                const uint64_t begin = pages.begin + random() % (pages.size() / page) * page;
                heap.remove(found, {begin, begin + page});
                in_heap[begin / page] = false;
                expected_free -= page;
            }
        } else if (choice < 60) {
            const uint64_t size = (1 + random() % (uint64_t{1} << random() % 10)) * granule;
            const uint64_t alignment = granule << (random() % 4 == 0 ? random() % 8 : 0);
            const bool fits = any_hole_fits(heap, size, alignment);
            Block *block = heap.allocate_thoroughly(size, alignment);
            REQUIRE((block != nullptr) == fits);
            if (block != nullptr) {
                const auto next = live.lower_bound(block->address);
                REQUIRE((block->size == size && block->address % alignment == 0));
                REQUIRE((next == live.end() || next->first >= block->range().end));
                REQUIRE((next == live.begin() ||
                         std::prev(next)->second->range().end <= block->address));
                live[block->address] = block;
                expected_free -= size;
            }
        } else if (const auto victim = live.lower_bound(index * page); victim != live.end()) {
            expected_free += victim->second->size;
            heap.free(victim->second);
            live.erase(victim);
        }
        if (step % 20 == 0) {
            heap.check_invariants();
            REQUIRE(free_bytes(heap) == expected_free);
        }
    }
}

TEST_CASE("two spans merge only if both join at the edge between them") {
    constexpr Range low{mebibyte, 2 * mebibyte};
    constexpr Range high{2 * mebibyte, 3 * mebibyte};
    for (const bool low_joins : {false, true}) {
        for (const bool high_joins : {false, true}) {
            for (const bool low_comes_first : {false, true}) {
                CAPTURE(low_joins, high_joins, low_comes_first);
                BlockHeap heap;
                for (const bool is_low : {low_comes_first, !low_comes_first}) {
                    is_low ? heap.add_span(low, {true, low_joins})
                           : heap.add_span(high, {high_joins, true});
                }
                heap.check_invariants();
                CHECK(any_hole_fits(heap, 2 * mebibyte, granule) == (low_joins && high_joins));
            }
        }
    }
}

TEST_CASE("the parts of a slab merge again in another heap, but never with the next slab") {
    constexpr uint64_t base = mebibyte;
    constexpr Range slab{base, base + 3 * granule};
    BlockHeap source;
    BlockHeap destination;
    source.add_span(slab, BlockHeap::Joins::never);
    destination.add_span({base - granule, base}, joins);
    destination.add_span({slab.end, slab.end + granule}, joins);

    Block *merged = nullptr;
    for (const auto &[index, expected] : {std::pair{1U, joins},
                                          {0, BlockHeap::Joins{false, true}},
                                          {2, BlockHeap::Joins{true, false}}}) {
        const Range part{base + index * granule, base + (index + 1) * granule};
        Block *hole = source.find_hole_if(
            granule, [&](const Block *each) { return each->range().contains(part); });
        REQUIRE(hole != nullptr);
        const BlockHeap::Joins edges = source.remove(hole, part);
        CHECK(edges == expected);
        merged = destination.add_span(part, edges);
        source.check_invariants();
        destination.check_invariants();
    }
    CHECK(merged->range() == slab);
    CHECK(merged->fills_its_span());
    CHECK(destination.hole_starting_at(slab.begin) == nullptr);
    CHECK(destination.hole_ending_at(slab.end) == nullptr);
    CHECK(free_bytes(source) == 0);
}
