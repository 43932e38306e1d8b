// Idle pages move to where they are needed, and live blocks and running kernels do not notice.
#include "support/catch.h"
#include "support/marks.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"
#include "trace/reader.h"

#include <algorithm>
#include <random>
#include <span>

using namespace gpumem::testing;

namespace {

// A pool that is full to its limit with a row of equal blocks, each signed with its index.
struct FullPool : Workspace {
    static constexpr std::size_t block_size = 32 * MiB;
    static constexpr std::uint32_t block_count = 8;
    static constexpr std::size_t limit = block_count * block_size;
    // It fits in no hole that one block leaves.
    static constexpr std::size_t large_size = 3 * block_size;

    FullPool() : Workspace(limit), stream(make_stream(context)), marker(*this) {
        for (std::uint32_t index = 0; index < block_count; ++index) {
            blocks.push_back(make_buffer(context, block_size, GPUMEM_MEMORY_DEVICE, stream));
            REQUIRE_OK(marker.write(stream, blocks.back(), {index, block_size}));
        }
        REQUIRE_OK(gpumem_stream_wait(stream, GPUMEM_WAIT_FOREVER));
    }

    // Leaves a reader and a writer of each queued on `user`.
    void free_even_blocks(gpumem_stream_t user) {
        for (std::uint32_t index = 0; index < block_count; index += 2) {
            REQUIRE_OK(marker.check(user, blocks[index], {index, block_size}));
            REQUIRE_OK(marker.write(user, blocks[index], {50 + index, block_size}));
            REQUIRE_OK(gpumem_buffer_free_async(blocks[index].release()));
        }
    }

    // Their memory serves one large buffer in between.
    void replace_half_at_random(std::mt19937 &random) {
        const auto allocate = [&](std::size_t size) {
            return make_buffer(context, size, GPUMEM_MEMORY_DEVICE, stream);
        };
        const auto use_and_free = [&](Buffer &buffer) {
            REQUIRE_OK(launch(kernel("nothing"), stream, {indirect(buffer)}));
            REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
        };
        std::shuffle(blocks.begin(), blocks.end(), random);
        std::for_each_n(blocks.begin(), block_count / 2, use_and_free);
        Buffer large = allocate(limit / 2);
        use_and_free(large);
        std::generate_n(blocks.begin(), block_count / 2, [&] { return allocate(block_size); });
    }

    void check_odd_blocks() {
        for (std::uint32_t index = 1; index < block_count; index += 2) {
            REQUIRE_OK(marker.check(stream, blocks[index], {index, block_size}));
        }
    }

    Stream stream;
    Marker marker;
    std::vector<Buffer> blocks;
};

gpumem_pool_stats_t replay_carried_trace(gpumem_context_t context) {
    static const auto trace = gpumem::trace::load(beside_executable("gpt2-train.trace"));
    std::vector<Buffer> slots(trace.slot_count);
    for (const gpumem::trace::Event &event : trace.events) {
        Buffer &slot = slots[event.slot];
        const gpumem_status_t status =
            event.operation == gpumem::trace::Operation::allocate
                ? gpumem_buffer_alloc(context, event.bytes, nullptr, slot.out())
                : gpumem_buffer_free_async(slot.release());
        if (status != GPUMEM_SUCCESS) {
            CAPTURE(event.line);
            REQUIRE_OK(status);
        }
    }
    return stats_of(context);
}

} // namespace

TEST_CASE("scattered idle pages serve a large request within the limit") {
    NEEDS_PAGES();
    FullPool pool;
    pool.free_even_blocks(pool.stream);
    REQUIRE_OK(gpumem_stream_wait(pool.stream, GPUMEM_WAIT_FOREVER));

    const Marks marks{100, 4 * FullPool::block_size};
    const Buffer large = make_buffer(pool.context, marks.size);
    REQUIRE_OK(pool.marker.write(nullptr, large, marks));
    REQUIRE_OK(pool.marker.check(nullptr, large, marks));
    pool.check_odd_blocks();
    CHECK(pool.marker.damage() == "");
    CHECK(stats_of(pool.context).peak_reserved_bytes == FullPool::limit);
}

TEST_CASE("with no limit idle pages still move before the pool grows") {
    NEEDS_PAGES();
    const Context context = make_context();
    std::vector<Buffer> blocks(16);
    for (Buffer &block : blocks) {
        block = make_buffer(context, 64 * MiB);
    }
    for (std::size_t index = 0; index < blocks.size(); index += 2) {
        CHECK_OK(blocks[index].free());
    }
    const Buffer large = make_buffer(context, 512 * MiB);
    const gpumem_pool_stats_t stats = stats_of(context);
    CHECK(stats.remapped_bytes >= 256 * MiB);
    CHECK(stats.peak_reserved_bytes <= stats.peak_live_bytes * 104 / 100);
}

TEST_CASE("pages move with no wait while kernels still use their old addresses") {
    NEEDS_PAGES();
    for (const bool same_stream : {true, false}) {
        CAPTURE(same_stream);
        FullPool pool;
        const Stream busy = make_stream(pool.context);
        const Stream other = make_stream(pool.context);
        gpumem_stream_t next = same_stream ? pool.stream : other;
        Gate gate(pool, busy);
        pool.free_even_blocks(busy);

        const Marks marks{100, FullPool::large_size};
        const Buffer large = make_buffer(pool.context, marks.size, GPUMEM_MEMORY_DEVICE, next);
        REQUIRE_OK(pool.marker.write(next, large, marks));
        CHECK(stats_of(pool.context).remapped_bytes > 0);
        CHECK(gate.held());
        gate.open();

        REQUIRE_OK(gpumem_stream_wait(next, GPUMEM_WAIT_FOREVER));
        REQUIRE_OK(gpumem_stream_wait(busy, GPUMEM_WAIT_FOREVER));
        REQUIRE_OK(pool.marker.check(next, large, marks));
        pool.check_odd_blocks();
        CHECK(pool.marker.damage() == "");
        CHECK(stats_of(pool.context).peak_reserved_bytes <= FullPool::limit);
    }
}

TEST_CASE("pages that move again and again keep the work of all their earlier owners") {
    NEEDS_PAGES();
    FullPool pool;
    std::vector<Stream> streams(4);
    for (Stream &stream : streams) {
        stream = make_stream(pool.context);
    }
    Gate gate(pool, pool.stream);
    pool.free_even_blocks(pool.stream);

    // Each request is larger than the hole that the last one left.
    std::uint32_t tag = 100;
    for (const Stream &stream : streams) {
        const Marks marks{tag, (tag - 99) * FullPool::block_size};
        Buffer large = make_buffer(pool.context, marks.size, GPUMEM_MEMORY_DEVICE, stream);
        REQUIRE_OK(pool.marker.write(stream, large, marks));
        REQUIRE_OK(pool.marker.check(stream, large, marks));
        REQUIRE_OK(gpumem_buffer_free_async(large.release()));
        ++tag;
    }
    CHECK(gate.held());
    gate.open();
    REQUIRE_OK(gpumem_stream_wait(streams.back(), GPUMEM_WAIT_FOREVER));
    pool.check_odd_blocks();
    CHECK(pool.marker.damage() == "");
}

TEST_CASE(
    "an old address keeps its page for queued kernels, even once fresh addresses are scarce") {
    NEEDS_PAGES();
    FullPool pool;
    std::vector<std::uint32_t> order{0, 1, 2, 3, 4, 5, 6, 7};
    std::vector<std::uint32_t> tags = order;
    std::uint32_t next_tag = 100;
    std::mt19937 random(1);
    Gate gate(pool, pool.stream);
    for (int round = 0; round < 12; ++round) {
        std::shuffle(order.begin(), order.end(), random);
        const std::span replaced = std::span(order).first(FullPool::block_count / 2);
        for (const std::uint32_t index : replaced) {
            Buffer &block = pool.blocks[index];
            REQUIRE_OK(pool.marker.check(pool.stream, block, {tags[index], FullPool::block_size}));
            REQUIRE_OK(gpumem_buffer_free_async(block.release()));
        }
        const Marks marks{++next_tag, FullPool::limit / 2};
        Buffer large = make_buffer(pool.context, marks.size, GPUMEM_MEMORY_DEVICE, pool.stream);
        REQUIRE_OK(pool.marker.write(pool.stream, large, marks));
        REQUIRE_OK(gpumem_buffer_free_async(large.release()));
        for (const std::uint32_t index : replaced) {
            Buffer &block = pool.blocks[index];
            block =
                make_buffer(pool.context, FullPool::block_size, GPUMEM_MEMORY_DEVICE, pool.stream);
            tags[index] = ++next_tag;
            REQUIRE_OK(pool.marker.write(pool.stream, block, {tags[index], FullPool::block_size}));
        }
    }
    gate.open();
    CHECK(pool.marker.damage() == "");
}

TEST_CASE("the raw address of moved pages is given only after their last user's work") {
    NEEDS_PAGES();
    FullPool pool;
    const PrimaryContext current;
    const RawStream outside = make_raw_stream();
    pool.slow_down(pool.stream);
    pool.free_even_blocks(pool.stream);

    const Buffer large = make_buffer(pool.context, FullPool::large_size);
    REQUIRE_CUDA(cuda().cuMemsetD32Async(device_pointer(address_of(large)), 0,
                                         FullPool::large_size / 4, outside.get()));
    REQUIRE_CUDA(cuda().cuStreamSynchronize(outside.get()));
    CHECK(pool.marker.damage() == "");
}

TEST_CASE("a trim after pages have moved leaves queued kernels their memory") {
    NEEDS_PAGES();
    FullPool pool;
    pool.slow_down(pool.stream);
    pool.free_even_blocks(pool.stream);
    CHECK_OK(gpumem_buffer_free_async(make_buffer(pool.context, FullPool::large_size).release()));
    REQUIRE_OK(gpumem_context_trim(pool.context, 0));
    CHECK(reserved_bytes_of(pool.context) == FullPool::limit / 2);
    pool.check_odd_blocks();
    CHECK(pool.marker.damage() == "");
}

TEST_CASE("live blocks keep their addresses and bytes while the pages around them move") {
    NEEDS_PAGES();
    const Workspace work(320 * MiB);
    Marker marker(work);
    // Sizes that are not whole pages, so that each live block shares its end pages with holes.
    const std::size_t kept_size = 3 * MiB + 1001;
    std::vector<Buffer> kept;
    std::vector<Buffer> dropped;
    std::vector<void *> addresses;
    for (std::uint32_t index = 0; index < 4; ++index) {
        dropped.push_back(make_buffer(work.context, 69 * MiB + 77));
        kept.push_back(make_buffer(work.context, kept_size));
        REQUIRE_OK(marker.write(nullptr, kept.back(), {index, kept_size}));
        addresses.push_back(address_of(kept.back()));
    }
    dropped.clear();

    const Buffer large = make_buffer(work.context, 192 * MiB);
    const std::uint8_t zero = 0;
    REQUIRE_OK(gpumem_buffer_fill(large, 0, 192 * MiB, &zero, 1));
    CHECK(stats_of(work.context).remapped_bytes > 0);
    REQUIRE_OK(gpumem_context_trim(work.context, 0));
    for (std::uint32_t index = 0; index < kept.size(); ++index) {
        CHECK(address_of(kept[index]) == addresses[index]);
        REQUIRE_OK(marker.check(nullptr, addresses[index], {index, kept_size}));
    }
    CHECK(marker.damage() == "");
}

TEST_CASE("addresses and mappings stay bounded however often pages move") {
    NEEDS_SIMULATOR();
    NEEDS_PAGES();
    // With small reservations, addresses that are never reused show as more of them.
    for (const std::uint64_t largest_reservation : {GiB, 0UL}) {
        isolated([&] {
            auto options = sized<gpumem_sim_options_t>();
            options.address_space_bytes = largest_reservation;
            REQUIRE(simulator().reset(&options) == 0);

            FullPool pool;
            std::mt19937 random(1);
            std::uint64_t most_mappings = 0;
            for (int round = 1; round <= (is_sanitized ? 300 : 2000); ++round) {
                pool.replace_half_at_random(random);
                most_mappings = std::max(most_mappings, simulator().counts().mappings);
                if (round % 4 == 0) {
                    REQUIRE_OK(gpumem_stream_wait(pool.stream, GPUMEM_WAIT_FOREVER));
                }
            }
            CAPTURE(largest_reservation);
            CHECK(stats_of(pool.context).remapped_bytes > 8 * FullPool::limit);
            CHECK(simulator().counts().reservations <= 8);
            // A page may keep some earlier addresses, to move back there cheaply.
            CHECK(most_mappings <= 8 * simulator().counts().pages);
        });
    }
}

TEST_CASE("a mapping that the driver refuses loses no page and harms no block") {
    NEEDS_SIMULATOR();
    NEEDS_PAGES();
    isolated([] {
        for (const char *entry_point : {"cuMemMap", "cuMemSetAccess"}) {
            for (const std::uint64_t nth : {1, 2}) {
                CAPTURE(entry_point, nth);
                FullPool pool;
                pool.free_even_blocks(pool.stream);
                REQUIRE(simulator().fail_call(entry_point, nth, CUDA_ERROR_OUT_OF_MEMORY, 1) == 0);
                const gpumem_status_t status = try_to_allocate(pool.context, FullPool::large_size);
                REQUIRE(simulator().fail_call(entry_point, 0, 0, 0) == 0);
                // One call may be all that the move needs.
                if (nth == 1 || status != GPUMEM_SUCCESS) {
                    CHECK_STATUS(status, GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
                }

                CHECK_OK(try_to_allocate(pool.context, 4 * FullPool::block_size));
                pool.check_odd_blocks();
                CHECK(pool.marker.damage() == "");
                CHECK(simulator().counts(0).device_bytes == reserved_bytes_of(pool.context));
            }
        }
        CHECK(simulator().live_resources() == "");
    });
}

TEST_CASE("a training trace takes at most 1.04 times its live bytes") {
    NEEDS_PAGES();
    const Context context = make_context();
    const std::uint64_t free_at_start = device_free_bytes(context);
    const gpumem_pool_stats_t stats = replay_carried_trace(context);
    CHECK(stats.peak_live_bytes / MiB == 12'646);
    CHECK(stats.peak_reserved_bytes <= stats.peak_live_bytes * 104 / 100);
    // The margin is for the driver's own page tables.
    CHECK(free_at_start <= device_free_bytes(context) + stats.reserved_bytes + 64 * MiB);
}

TEST_CASE("a training trace completes under a limit of 1.02 times its live bytes") {
    NEEDS_PAGES();
    const std::uint64_t limit = 12'646 * MiB * 102 / 100;
    const gpumem_pool_stats_t stats = replay_carried_trace(make_context(limit));
    CHECK(stats.peak_reserved_bytes <= limit);
    CHECK(stats.failed_allocations == 0);
}
