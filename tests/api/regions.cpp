// Pausing and resuming regions.
#include "api/region_rig.h"
#include "support/catch.h"
#include "support/handle_types.h"
#include "support/process.h"
#include "support/simulator.h"

#include <fstream>

using namespace gpumem::testing;

namespace {

std::uint64_t resident_host_bytes() {
    std::uint64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages * 4 * KiB;
}

} // namespace

TEST_CASE("bytes, addresses, slices, pointers and graphs are the same after a resume") {
    NEEDS_PAGES();
    const Workspace work;
    const Region region = make_region(work.context, "weights");
    const Stream stream = make_stream(work.context);
    std::vector<Buffer> buffers;
    const std::vector<std::size_t> sizes{1, 300, 5 * KiB, MiB + 3, 5 * MiB + 1, 7};
    for (const std::size_t size : sizes) {
        buffers.push_back(buffer_in(work.context, region, noise(size, size)));
    }
    const Buffer slice = make_slice(buffers[4], 3 * MiB, 100);
    const Bytes in_slice = bytes_of(slice);
    void *const address = address_of(slice);

    PrivatePool pool;
    std::array<Pointer, 2> pointers;
    REQUIRE_OK(gpumem_private_pool_create_in(region, pool.out()));
    REQUIRE_OK(gpumem_private_pool_alloc(pool, KiB, nullptr, pointers[0].out()));
    REQUIRE_OK(allocate_pointer_in(work.context, region, KiB, pointers[1].out()));
    const std::array borrowed{borrow(work.context, pointers[0], KiB),
                              borrow(work.context, pointers[1], KiB)};

    const Buffer counter = buffer_in(work.context, options_in(region, stream), 4 * KiB);
    const Graph graph = capture(stream, [&] { work.increment_words(stream, counter); });
    work.slow_down(stream);
    work.set_words(stream, counter, 40); // The pause must wait for these.
    work.set_words(stream, borrowed[0], 1);
    work.set_words(stream, borrowed[1], 2);

    for (int round = 0; round < 2; ++round) {
        REQUIRE_OK(pause_saving(region));
        CHECK(region_info(region).reserved_bytes == 0);
        const Buffer meanwhile = work.filled(9, GPUMEM_MEMORY_DEVICE, 8 * MiB);
        REQUIRE_OK(resume(region));
        REQUIRE_OK(gpumem_graph_launch(graph, stream));
    }
    CHECK(runs(counter) == Words{42});
    CHECK(runs(borrowed[0]) == Words{1});
    CHECK(runs(borrowed[1]) == Words{2});
    CHECK(address_of(slice) == address);
    CHECK_BYTES(bytes_of(slice), in_slice);
    for (std::size_t index = 0; index < sizes.size(); ++index) {
        CHECK_BYTES(bytes_of(buffers[index]), noise(sizes[index], sizes[index]));
    }
}

TEST_CASE("a graph's fills and copies reach the new pages") {
    NEEDS_PAGES();
    const Workspace work;
    const Region region = make_region(work.context, "cache");
    const Stream stream = make_stream(work.context);
    const Buffer first = buffer_in(work.context, options_in(region), 4 * MiB);
    const Buffer second = buffer_in(work.context, options_in(region), 4 * MiB);
    const Graph graph = capture(stream, [&] {
        const std::uint32_t word = 7;
        REQUIRE_OK(gpumem_buffer_fill_async(first, 0, 4 * MiB, &word, sizeof word, stream));
        REQUIRE_OK(gpumem_buffer_copy_async(second, first, stream));
    });
    REQUIRE_OK(gpumem_graph_launch(graph, stream));
    REQUIRE_OK(pause_discarding(region));
    const Buffer on_the_old_pages = work.filled(9, GPUMEM_MEMORY_DEVICE, 8 * MiB);
    REQUIRE_OK(resume(region));
    work.set_words(stream, second, 0);
    REQUIRE_OK(gpumem_graph_launch(graph, stream));
    CHECK(runs(second) == Words{7});
    CHECK(runs(on_the_old_pages) == Words{9});
}

TEST_CASE("blocks that cross the chunks of the host memory and moved pages come back whole") {
    NEEDS_PAGES();
    const Context context = make_context();
    const Region region = make_region(context, "large");
    std::vector<Buffer> buffers;
    for (int index = 0; index < 12; ++index) {
        buffers.push_back(buffer_in(context, options_in(region), 10 * MiB));
    }
    for (std::size_t index = 0; index < buffers.size(); index += 2) {
        buffers[index].free();
    }
    const Bytes unit = noise(MiB + 8);
    constexpr std::size_t units = 270;
    const Buffer large = buffer_in(context, options_in(region), units * unit.size());
    CHECK(stats_of(context).remapped_bytes != 0);
    for (std::size_t index = 0; index < units; ++index) {
        REQUIRE_OK(gpumem_buffer_write(large, index * unit.size(), unit.data(), unit.size()));
    }
    REQUIRE_OK(pause_saving(region));
    REQUIRE_OK(resume(region));
    for (std::size_t index = 0; index < units; ++index) {
        REQUIRE(bytes_of(make_slice(large, index * unit.size(), unit.size())) == unit);
    }
}

TEST_CASE("a pause gives the region's pages back to the driver") {
    NEEDS_PAGES();
    const Context context = make_context();
    const Region region = make_region(context, "cache");
    const bool saves = GENERATE(false, true);
    std::vector<Buffer> buffers;
    for (int index = 0; index < (saves && on_simulator() ? 2 : 64); ++index) {
        buffers.push_back(buffer_in(context, options_in(region), 32 * MiB));
    }
    const std::uint64_t held = region_info(region).reserved_bytes;
    const std::uint64_t free_before = device_free_bytes(context);
    REQUIRE_OK(saves ? pause_saving(region) : pause_discarding(region));
    const std::uint64_t free_after = device_free_bytes(context);
    CAPTURE(saves, held, free_before, free_after);
    CHECK(held >= buffers.size() * 32 * MiB);
    CHECK(free_after >= free_before + held / 100 * 99);
    CHECK(region_info(region).reserved_bytes == 0);
    CHECK(region_info(region).flags ==
          (saves ? GPUMEM_REGION_PAUSED : GPUMEM_REGION_PAUSED | GPUMEM_REGION_DISCARDED));
    CHECK(region_info(region).host_bytes == (saves ? buffers.size() * 32 * MiB : 0));
    REQUIRE_OK(resume(region));
    CHECK(region_info(region).reserved_bytes == held);
}

TEST_CASE("100 cycles leave host and device memory flat") {
    NEEDS_PAGES();
    const Context context = make_context();
    const Region region = make_region(context, "weights");
    const Bytes bytes = noise(3 * MiB);
    const Buffer buffer = buffer_in(context, region, bytes);
    const auto cycle = [&](int number) {
        const Buffer passing = buffer_in(context, options_in(region), (1 + number % 3) * MiB);
        REQUIRE_OK(pause_saving(region));
        REQUIRE_OK(resume(region, number % 2 == 0 ? GPUMEM_RESUME_KEEP_HOST_MEMORY : 0));
    };
    for (int number = 0; number < 6; ++number) {
        cycle(number);
    }
    const std::uint64_t host = resident_host_bytes();
    const std::uint64_t device = device_free_bytes(context);
    for (int number = 6; number < 108; ++number) {
        cycle(number);
    }
    CHECK(device_free_bytes(context) >= device);
    CHECK(region_info(region).host_bytes == 0);
    // A sanitizer keeps freed memory for a while.
    CHECK((is_sanitized || resident_host_bytes() <= host + 8 * MiB));
    CHECK_BYTES(bytes_of(buffer), bytes);
}

TEST_CASE("host memory is what is live, and is kept only when asked") {
    NEEDS_PAGES();
    const Context context = make_context();
    const Region region = make_region(context, "weights");
    Buffer freed = buffer_in(context, options_in(region), 20 * MiB);
    const Buffer first = buffer_in(context, region, noise(5 * MiB));
    freed.free();
    REQUIRE_OK(pause_saving(region));
    CHECK(region_info(region).host_bytes == 5 * MiB);
    REQUIRE_OK(resume(region, GPUMEM_RESUME_KEEP_HOST_MEMORY));
    CHECK(region_info(region).host_bytes == 5 * MiB);

    const Buffer second = buffer_in(context, region, noise(2 * MiB, 2));
    REQUIRE_OK(pause_saving(region));
    CHECK(region_info(region).host_bytes == 7 * MiB);
    REQUIRE_OK(resume(region, GPUMEM_RESUME_KEEP_HOST_MEMORY));
    REQUIRE_OK(resume(region));
    CHECK(region_info(region).host_bytes == 0);
    CHECK_BYTES(bytes_of(first), noise(5 * MiB));
    CHECK_BYTES(bytes_of(second), noise(2 * MiB, 2));
}

TEST_CASE("a region counts in its context's statistics until it is paused") {
    NEEDS_PAGES();
    const Context context = make_context();
    const Region region = make_region(context, "weights");
    const Buffer outside = make_buffer(context, 4 * MiB);
    Buffer inside = buffer_in(context, options_in(region, nullptr, "layer"), 6 * MiB);
    CHECK(stats_of(context).live_bytes == 10 * MiB);
    CHECK(reserved_bytes_of(context) == 10 * MiB);
    CHECK(snapshot_of(context).size() == 2);

    REQUIRE_OK(pause_discarding(region));
    CHECK(stats_of(context).live_bytes == 4 * MiB);
    CHECK(stats_of(context).live_blocks == 1);
    CHECK(reserved_bytes_of(context) == 4 * MiB);
    CHECK(snapshot_of(context).size() == 1);
    CHECK(region_info(region).live_bytes == 6 * MiB);
    const Buffer later = make_buffer(context, 2 * MiB);
    CHECK(stats_of(context).peak_live_bytes == 10 * MiB);

    REQUIRE_OK(resume(region));
    CHECK(stats_of(context).peak_live_bytes == 12 * MiB);
    inside.free();
    REQUIRE_OK(gpumem_context_trim(context, 0));
    CHECK(reserved_bytes_of(context) == 6 * MiB);
}

TEST_CASE("a shortage in one part of the pool takes idle memory from the others") {
    NEEDS_PAGES();
    const Context context = make_context(32 * MiB);
    const std::array regions{make_region(context, "a"), make_region(context, "b")};
    for (gpumem_region_t region :
         std::array<gpumem_region_t, 5>{regions[0], nullptr, regions[1], regions[0], nullptr}) {
        buffer_in(context, options_in(region), 30 * MiB);
    }
    CHECK(stats_of(context).peak_reserved_bytes <= 32 * MiB);

    const Buffer held = buffer_in(context, options_in(regions[0], nullptr, "held"), 30 * MiB);
    const auto options = options_in(regions[1]);
    CHECK_ERROR(gpumem_buffer_alloc(context, 4 * MiB, &options, Buffer().out()),
                GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "region \"b\"", "\"held\"");
    REQUIRE_OK(pause_discarding(regions[0]));
    CHECK_OK(try_to_allocate(context, 30 * MiB));
    CHECK_OK(resume(regions[0]));
    CHECK(stats_of(context).peak_reserved_bytes <= 32 * MiB);
}

TEST_CASE("what is freed during a pause takes no memory at the resume") {
    NEEDS_PAGES();
    Context context = make_context();
    Region region = make_region(context, "weights");
    Buffer freed = buffer_in(context, options_in(region), 20 * MiB);
    const Buffer kept = buffer_in(context, region, noise(2 * MiB));
    Pointer pointer;
    REQUIRE_OK(allocate_pointer_in(context, region, 8 * MiB, pointer.out()));
    REQUIRE_OK(pause_saving(region));
    CHECK_OK(pause_discarding(region)); // does nothing, so the bytes stay
    CHECK_OK(freed.free());
    CHECK_OK(pointer.free());
    CHECK_OK(region.free());
    CHECK_OK(gpumem_context_trim(context, 0));

    region = make_region(context, "weights");
    CHECK(region_info(region).flags == GPUMEM_REGION_PAUSED);
    REQUIRE_OK(gpumem_context_set_limit(context, 2 * MiB));
    CHECK_OK(context.free());
    REQUIRE_OK(resume(region));
    CHECK_OK(resume(region));
    CHECK_BYTES(bytes_of(kept), noise(2 * MiB));
}

TEST_CASE("a resized buffer stays in its region") {
    NEEDS_PAGES();
    const Context context = make_context();
    const Region region = make_region(context, "history");
    auto options = options_in(region);
    options.max_size = GENERATE(0, 16 * MiB);
    const Buffer buffer = buffer_in(context, options, 0);
    REQUIRE_OK(gpumem_buffer_resize(buffer, 4 * MiB, nullptr));
    const Bytes bytes = noise(4 * MiB);
    REQUIRE_OK(gpumem_buffer_write(buffer, 0, bytes.data(), bytes.size()));
    const Buffer in_the_way = buffer_in(context, options_in(region), 2 * MiB);
    REQUIRE_OK(gpumem_buffer_resize(buffer, 12 * MiB, nullptr));
    REQUIRE_OK(pause_saving(region));
    CHECK(reserved_bytes_of(context) == 0);
    CHECK(region_info(region).live_bytes == 14 * MiB);
    CHECK_ERROR(gpumem_buffer_resize(buffer, MiB, nullptr), GPUMEM_ERROR_INVALID_STATE, "history");
    REQUIRE_OK(resume(region));
    CHECK_BYTES(bytes_of(make_slice(buffer, 0, bytes.size())), bytes);
}

TEST_CASE("in a region, a stream's freed memory makes no other stream wait") {
    NEEDS_PAGES();
    const Workspace work;
    const Region region = make_region(work.context, "shared");
    const std::array streams{make_stream(work.context), make_stream(work.context)};
    Buffer first = buffer_in(work.context, options_in(region, streams[0]), 4 * MiB);
    const Gate gate(work, streams[0]);
    work.set_words(streams[0], first, 1);
    REQUIRE_OK(gpumem_buffer_free_async(first.release()));
    const Buffer second = buffer_in(work.context, options_in(region, streams[1]), 4 * MiB);
    work.set_words(streams[1], second, 2);
    CHECK(runs(second) == Words{2});
    CHECK(gate.held());
}

TEST_CASE("a warm region allocates and frees with no driver call, and ends with its context") {
    NEEDS_PAGES();
    NEEDS_SIMULATOR();
    isolated([] {
        {
            const Context context = make_context();
            const Region region = make_region(context, "weights");
            const Stream stream = make_stream(context);
            const auto round = [&] {
                for (gpumem_stream_t each : std::array<gpumem_stream_t, 2>{stream, nullptr}) {
                    gpumem_buffer_free_async(
                        buffer_in(context, options_in(region, each, "layer"), MiB).release());
                }
                REQUIRE_OK(allocate_pointer_in(context, region, MiB, Pointer().out()));
            };
            round();
            round();
            const std::uint64_t calls = simulator().call_count(nullptr);
            round();
            CHECK(simulator().call_count(nullptr) == calls);
            const Buffer buffer = buffer_in(context, region, noise(KiB));
            REQUIRE_OK(pause_saving(region));
        }
        CHECK(simulator().live_resources().empty());
    });
}
