// What kernels get from a heap: sizes, divergence, statistics, and frees that are wrong.
#include "api/heap_rig.h"

namespace gpumem::testing::heaps {

TEST_CASE("a million threads each allocate, and the host reads the blocks by any kind of list") {
    const Rig rig;
    const std::uint32_t threads = scaled(1 << 20, is_sanitized ? 1 << 12 : 1 << 20);
    const Numbers cycle = sizes_from(1, 61);
    const Numbers sizes = repeated(cycle, threads);
    for (const std::uint32_t kind : memory_kinds) {
        CAPTURE(kind);
        const TestHeap heap(rig.context, std::size_t{threads} * 128);
        const Buffer blocks = make_buffer(rig.context, std::size_t{threads} * 8, kind);
        rig.queue_allocation(nullptr, heap.memory, blocks, rig.list(cycle));
        check_blocks(heap, blocks, sizes);
        CHECK(heap.figures() == Numbers{sum_of(sizes), sum_of(sizes), 0, 0, 0});

        const Numbers addresses = numbers_of(blocks);
        for (std::uint32_t index = 0; index < threads; index += threads / 16 + 1) {
            Bytes bytes(sizes[index]);
            REQUIRE_OK(gpumem_heap_read_block(heap, as_address(addresses[index]), bytes.data(),
                                              bytes.size()));
            CHECK_BYTES(bytes, marks_for({sizes[index]}, index));
        }
        CHECK(rig.release(heap, blocks) == 0);
        rig.check_empty(heap);
    }
}

TEST_CASE("a full heap gives NULL and counts it, and the blocks that it gave are intact") {
    const Rig rig;
    const std::uint32_t threads = scaled(1 << 20, 1 << 12);
    const TestHeap heap(rig.context, std::size_t{threads} * 16);
    const Buffer blocks = rig.allocate(heap, threads, {60});
    Numbers sizes = numbers_of(blocks);
    for (std::uint64_t &entry : sizes) {
        entry = entry != 0 ? 60 : 0;
    }
    const std::uint64_t live = sum_of(sizes);
    const std::uint64_t failed = threads - live / 60;
    CHECK(failed >= threads / 4 * 3);
    CHECK(failed <= threads / 5 * 4);
    CHECK(heap.figures() == Numbers{live, live, failed, failed * 60, 0});
    check_blocks(heap, blocks, sizes);
    CHECK(rig.release(heap, blocks) == 0);
    rig.check_empty(heap);
}

TEST_CASE("a block of any size from one byte to many MiB is aligned and keeps its exact size") {
    const Rig rig;
    const TestHeap heap(rig.context, 128 * MiB);
    Numbers sizes = sizes_from(1, 5000);
    for (std::uint64_t size = 8 * KiB; size <= scaled(8 * MiB, 256 * KiB); size *= 4) {
        sizes.insert(sizes.end(), {size - 1, size, size + 1});
    }
    sizes.push_back(3 * MiB + 7);
    const Buffer blocks = rig.allocate(heap, sizes);
    CHECK(rig.measure(heap, blocks) == sizes);
    check_blocks(heap, blocks, sizes);
    CHECK(rig.release(heap, blocks) == 0);
    CHECK(sum_of(rig.measure(heap, blocks)) == 0);
    rig.check_empty(heap);
}

TEST_CASE("a reused slot has the size of its new block, and its neighbours keep theirs") {
    const Rig rig;
    const TestHeap heap(rig.context, 8 * MiB);
    Numbers sizes = sizes_from(1, 2100);
    const Buffer first = rig.allocate(heap, sizes.size(), sizes, Marks::skipped);
    CHECK(rig.release(heap, first, 2) == 0);
    const Numbers kept = rig.measure(heap, first);
    std::reverse(sizes.begin(), sizes.end());
    CHECK(rig.measure(heap, rig.allocate(heap, sizes)) == sizes);
    const Numbers later = rig.measure(heap, first);
    std::size_t wrong = 0;
    for (std::size_t index = 0; index < sizes.size(); index += 2) {
        wrong += kept[index] != index + 1 || kept[index + 1] != 0 || later[index] != index + 1;
    }
    CHECK(wrong == 0);
}

TEST_CASE("lanes may skip a call, call from different places, loop unevenly and use two heaps") {
    Rig rig;
    const std::uint32_t threads = scaled(20'011, 211);
    const Bytes dice = noise(std::size_t{threads} * 8);
    Numbers sizes(std::size_t{threads} * 4);
    std::array<Numbers, 2> expected{sizes, sizes};
    for (std::size_t thread = 0; thread < threads; ++thread) {
        for (std::size_t entry = 4 * thread; entry < 4 * thread + dice[8 * thread] % 5; ++entry) {
            sizes[entry] = (dice[2 * entry + 1] * 37U >> dice[2 * entry] % 11) + 1;
            expected.at(thread % 5 < 2)[entry] = sizes[entry];
        }
    }
    // All but the last leave a part of a warp in each block.
    for (const std::uint32_t block_threads : {1, 7, 45, 256}) {
        CAPTURE(block_threads);
        rig.block_threads = block_threads;
        const std::array heaps{TestHeap(rig.context, threads * 8 * KiB),
                               TestHeap(rig.context, threads * 6 * KiB)};
        const std::array lists{rig.list(Numbers(sizes.size())), rig.list(Numbers(sizes.size()))};
        rig.run("diverge", threads,
                {writes(heaps[0].memory), writes(lists[0]), writes(heaps[1].memory),
                 writes(lists[1]), reads(rig.list(sizes)), value(threads)});
        for (const std::size_t which : {0, 1}) {
            check_blocks(heaps.at(which), lists.at(which), expected.at(which));
            CHECK(rig.release(heaps.at(which), lists.at(which)) == 0);
            CHECK(heaps.at(which).stats().failed_requests == 0);
            CHECK(heaps.at(which).stats().invalid_frees == 0);
            rig.check_empty(heaps.at(which));
        }
    }
}

TEST_CASE("a heap of over 4 GiB has a block of over 4 GiB, and blocks beyond it") {
    const Rig rig;
    const TestHeap heap(rig.context, 4 * GiB + 64 * MiB);
    const std::uint64_t huge_size = 4 * GiB + 5;
    const std::uint64_t huge = rig.allocate_one(heap, huge_size, Marks::skipped);
    REQUIRE(huge != 0);
    const Numbers sizes = repeated({1, 100, 2048, 5000, 70'000}, 50);
    const Buffer blocks = rig.allocate(heap, sizes);
    const std::uint64_t base = device_pointer(address_of(heap.memory));
    CHECK(std::ranges::max(numbers_of(blocks)) - base > 4 * GiB);

    Buffer view;
    REQUIRE_OK(gpumem_heap_view_block(heap, as_address(huge), view.out()));
    REQUIRE(info_of(view).size == huge_size);
    for (const std::uint64_t offset : {std::uint64_t{0}, huge_size - MiB}) {
        REQUIRE_OK(gpumem_buffer_fill(view, offset, MiB, "x", 1));
    }
    check_blocks(heap, blocks, sizes);
    CHECK(heap.stats().live_bytes == huge_size + sum_of(sizes));
    CHECK_OK(gpumem_heap_release_block(heap, as_address(huge)));
    CHECK(rig.release(heap, blocks) == 0);
    rig.check_empty(heap);
}

TEST_CASE("a heap of one page serves each size in turn") {
    const Rig rig;
    const TestHeap heap(rig.context, 1);
    CHECK(heap.stats().capacity_bytes == page);
    for (std::uint64_t size = 16; size <= page; size *= 2) {
        CAPTURE(size);
        const Numbers sizes(page / size, size);
        const Buffer blocks = rig.allocate(heap, sizes);
        check_blocks(heap, blocks, sizes);
        CHECK(rig.allocate_one(heap, 1) == 0);
        CHECK(rig.release(heap, blocks) == 0);
    }
    CHECK(rig.allocate_one(heap, page + 1) == 0);
    rig.check_empty(heap);
}

TEST_CASE("a request for nothing gives NULL and is no failure, and an absurd one is a failure") {
    const Rig rig;
    const TestHeap heap(rig.context, MiB);
    check_blocks(heap, rig.allocate(heap, 40, {0}), Numbers(40));
    CHECK(heap.figures() == Numbers{0, 0, 0, 0, 0});

    constexpr std::uint64_t most_counted = 1ULL << 58;
    const Numbers sizes{MiB + 1,    4 * GiB,           4 * GiB + 16, 24,
                        UINT64_MAX, UINT64_MAX - 4000, 1ULL << 63,   most_counted + page};
    check_blocks(heap, rig.allocate(heap, sizes), {0, 0, 0, 24, 0, 0, 0, 0});
    CHECK(heap.figures() == Numbers{24, 24, 7, MiB + 8 * GiB + 17 + 4 * most_counted, 0});

    rig.allocate(heap, 100, {UINT64_MAX});
    CHECK(heap.figures() == Numbers{24, 24, 107, UINT64_MAX, 0});
}

TEST_CASE("heaps are independent of one another") {
    const Rig rig;
    const TestHeap full(rig.context, page);
    const TestHeap cleared(rig.context, MiB);
    const TestHeap kept(rig.context, MiB);
    const Numbers sizes = sizes_from(1, 300);
    const Buffer blocks = rig.allocate(kept, sizes);
    rig.allocate(full, 3, {page});
    rig.allocate(cleared, sizes);
    REQUIRE_OK(gpumem_heap_reset(cleared, nullptr));
    CHECK(full.figures() == Numbers{page, page, 2, 2 * page, 0});
    CHECK(cleared.figures() == Numbers{0, 0, 0, 0, 0});
    CHECK(kept.figures() == Numbers{sum_of(sizes), sum_of(sizes), 0, 0, 0});
    check_blocks(kept, blocks, sizes);
}

TEST_CASE("live bytes and their peak are exact while each launch only allocates or only frees") {
    const Rig rig;
    const std::uint64_t unit = scaled(20'000, 100);
    const TestHeap heap(rig.context, unit * 16 * KiB);
    const Buffer first = rig.allocate(heap, 2 * unit, {10, 3000});
    const Buffer second = rig.allocate(heap, unit, {77});
    CHECK(heap.figures() == Numbers{3087 * unit, 3087 * unit, 0, 0, 0});
    CHECK(rig.release(heap, first) == 0);
    const Buffer third = rig.allocate(heap, unit, {500});
    CHECK(heap.figures() == Numbers{577 * unit, 3087 * unit, 0, 0, 0});

    // This peak comes and goes with no look at the figures.
    CHECK(rig.release(heap, second) == 0);
    CHECK(rig.release(heap, rig.allocate(heap, unit, {4001})) == 0);
    CHECK(rig.release(heap, third) == 0);
    rig.allocate_one(heap, 9);
    CHECK(heap.figures() == Numbers{9, 4501 * unit, 0, 0, 0});
}

TEST_CASE("a free of a foreign or interior pointer is counted and harms nothing") {
    const Rig rig;
    const TestHeap heap(rig.context, MiB);
    const TestHeap other(rig.context, MiB);
    const Numbers sizes{48, 2048, 3 * page};
    const Buffer blocks = rig.allocate(heap, sizes);
    const Buffer others = rig.allocate(other, sizes);
    const std::uint64_t base = device_pointer(address_of(heap.memory));
    const std::uint64_t end = base + info_of(heap.memory).size;

    Numbers wrong = numbers_of(others);
    wrong.insert(wrong.end(), {1, 16, UINT64_MAX, UINT64_MAX - 15, base, base + page, end,
                               device_pointer(address_of(blocks)), device_pointer(&wrong)});
    for (const std::uint64_t block : numbers_of(blocks)) {
        wrong.insert(wrong.end(), {block + 1, block + 16, block + 32, block + 4 * GiB});
    }
    wrong.push_back(numbers_of(blocks)[2] + page);
    const std::uint64_t count = wrong.size();
    wrong.push_back(0);

    CHECK(rig.measure(heap, rig.list(wrong)) == Numbers(wrong.size()));
    CHECK(rig.release(heap, rig.list(wrong)) == count);
    CHECK(heap.figures() == Numbers{sum_of(sizes), sum_of(sizes), 0, 0, count});
    CHECK(other.figures() == Numbers{sum_of(sizes), sum_of(sizes), 0, 0, 0});
    check_blocks(heap, blocks, sizes);
    check_blocks(other, others, sizes);
    CHECK(rig.release(heap, blocks) == 0);
    rig.check_empty(heap);
}

TEST_CASE("of several frees of a block, in one warp, in many or in a later launch, one counts") {
    const Rig rig;
    const TestHeap heap(rig.context, 16 * MiB);
    const Numbers sizes = repeated({16, 16, 100, 2048, page, 9000}, 600);
    const Buffer bystanders = rig.allocate(heap, sizes);
    std::uint64_t invalid = 0;
    for (const bool are_adjacent : {true, false}) {
        CAPTURE(are_adjacent);
        const Numbers addresses = numbers_of(rig.allocate(heap, sizes));
        Numbers thrice = repeated(addresses, 3 * sizes.size());
        if (are_adjacent) {
            std::ranges::sort(thrice);
        }
        CHECK(rig.release(heap, rig.list(thrice)) == 2 * sizes.size());
        CHECK(rig.release(heap, rig.list(addresses)) == sizes.size());
        invalid += 3 * sizes.size();
        CHECK(heap.figures() == Numbers{sum_of(sizes), 2 * sum_of(sizes), 0, 0, invalid});
    }
    check_blocks(heap, bystanders, sizes);
    CHECK(rig.release(heap, bystanders) == 0);
    rig.check_empty(heap);
}

} // namespace gpumem::testing::heaps
