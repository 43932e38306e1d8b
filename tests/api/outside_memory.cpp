// A pool beside another allocator: counting that one's memory, and listing its own addresses.
#include "support/catch.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/simulator.h"

#include <random>

using namespace gpumem::testing;

namespace {

gpumem_status_t add(gpumem_context_t context, std::size_t bytes) {
    return gpumem_context_count_outside_memory(context, static_cast<std::int64_t>(bytes));
}

gpumem_status_t take_back(gpumem_context_t context, std::size_t bytes) {
    return gpumem_context_count_outside_memory(context, -static_cast<std::int64_t>(bytes));
}

std::vector<gpumem_range_t> ranges_of(gpumem_context_t context) {
    std::size_t count = 0;
    REQUIRE_OK(gpumem_context_list_reserved(context, nullptr, 0, &count));
    std::vector<gpumem_range_t> ranges(count);
    REQUIRE_OK(gpumem_context_list_reserved(context, ranges.data(), count, &count));
    REQUIRE(count == ranges.size());
    return ranges;
}

std::uint64_t listed_bytes(gpumem_context_t context) {
    std::uint64_t bytes = 0;
    std::uint64_t end = 0;
    for (const gpumem_range_t range : ranges_of(context)) {
        REQUIRE((range.size != 0 && range.address >= end + (on_slabs() ? 0 : 1)));
        end = range.address + range.size;
        bytes += range.size;
    }
    return bytes;
}

bool lists_all_blocks(gpumem_context_t context) {
    const std::vector<gpumem_range_t> ranges = ranges_of(context);
    return std::ranges::all_of(snapshot_of(context), [&](const LiveBlock &block) {
        return std::ranges::any_of(ranges, [&](gpumem_range_t range) {
            return range.address <= block.address &&
                   block.address + block.size <= range.address + range.size;
        });
    });
}

} // namespace

TEST_CASE("outside memory counts as live and reserved, with exact peaks, and is no block") {
    const Context context = make_context();
    const Stream stream = make_stream(context);
    const auto touch = [&](std::size_t size) {
        CHECK_OK(make_buffer(context, size, GPUMEM_MEMORY_DEVICE, stream).free());
    };
    touch(20 * MiB);
    const std::uint64_t own = reserved_bytes_of(context);
    CHECK_OK(add(context, 15 * MiB));
    CHECK(stats_of(context).live_bytes == 15 * MiB);
    CHECK(stats_of(context).peak_live_bytes == 20 * MiB);
    CHECK(stats_of(context).live_blocks == 0);
    CHECK(snapshot_of(context).empty());
    CHECK(reserved_bytes_of(context) == own + 15 * MiB);
    CHECK(stats_of(context, GPUMEM_MEMORY_PINNED).live_bytes == 0);

    touch(10 * MiB); // below the pool's own peak
    CHECK_OK(take_back(context, 14 * MiB));
    CHECK(stats_of(context).live_bytes == MiB);
    CHECK(stats_of(context).peak_live_bytes == 25 * MiB);
    CHECK(stats_of(context).peak_reserved_bytes == own + 15 * MiB);
    CHECK_OK(gpumem_context_reset_peaks(context));
    CHECK(stats_of(context).peak_live_bytes == MiB);
    CHECK(stats_of(context).peak_reserved_bytes == own + MiB);
}

TEST_CASE("outside memory and the pool share one limit, and idle memory gives way") {
    const Context context = make_context(64 * MiB);
    const Buffer kept = make_buffer(context, 20 * MiB);
    CHECK_OK(try_to_allocate(context, 40 * MiB));
    CHECK_OK(add(context, 44 * MiB));
    CHECK(reserved_bytes_of(context) == 64 * MiB);
    CHECK(stats_of(context).limit_bytes == 64 * MiB);
    CHECK_ERROR(add(context, 1), GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "requested 1 byte", "limit");
    CHECK_ERROR(try_to_allocate(context, 1), GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "64.0 MiB");
    CHECK(stats_of(context).failed_allocations == 2);
    CHECK(stats_of(context).live_bytes == 64 * MiB);
    CHECK_OK(add(context, 0));
    CHECK_OK(take_back(context, 44 * MiB));
    CHECK_OK(try_to_allocate(context, 44 * MiB));
    CHECK(stats_of(context).peak_reserved_bytes == 64 * MiB);
}

TEST_CASE("a trim keeps no more than it is told to, outside memory included") {
    const Context context = make_context();
    CHECK_OK(try_to_allocate(context, 20 * MiB));
    CHECK_OK(add(context, 30 * MiB));
    CHECK_OK(gpumem_context_trim(context, 50 * MiB));
    CHECK(reserved_bytes_of(context) == 50 * MiB);
    CHECK_OK(gpumem_context_trim(context, 25 * MiB));
    CHECK(reserved_bytes_of(context) == 30 * MiB);

    CHECK_OK(gpumem_context_set_limit(context, 10 * MiB));
    CHECK_ERROR(try_to_allocate(context, 1), GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    CHECK_OK(take_back(context, 22 * MiB));
    CHECK_OK(try_to_allocate(context, 1));
}

TEST_CASE("a change of outside memory that cannot be is refused, and changes nothing") {
    const Context context = make_context();
    CHECK_OK(add(context, 100));
    CHECK_ERROR(take_back(context, 101), GPUMEM_ERROR_INVALID_ARGUMENT, "101 bytes", "100 bytes");
    CHECK_ERROR(gpumem_context_count_outside_memory(context, INT64_MIN),
                GPUMEM_ERROR_INVALID_ARGUMENT);
    CHECK_ERROR(add(context, INT64_MAX), GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    CHECK_ERROR(add(nullptr, 1), GPUMEM_ERROR_INVALID_HANDLE);
    CHECK(stats_of(context).peak_live_bytes == 100);
}

TEST_CASE("outside memory does not loosen the pool") {
    std::vector<std::uint64_t> reserved;
    for (const std::size_t outside : {std::size_t{0}, 8 * GiB}) {
        const Context context = make_context();
        CHECK_OK(add(context, outside));
        CHECK_OK(take_back(context, outside / 2));
        for (const Stream &stream : {make_stream(context), make_stream(context)}) {
            CHECK_OK(make_buffer(context, 100 * MiB, GPUMEM_MEMORY_DEVICE, stream).free());
        }
        reserved.push_back(stats_of(context).reserved_bytes - outside / 2);
    }
    CHECK(reserved[0] == reserved[1]);
}

TEST_CASE("at a limit that outside memory fills, a warm pool makes no driver call") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Context context = make_context(64 * MiB);
        CHECK_OK(make_pointer(context, KiB, nullptr).free());
        const std::uint64_t calls = simulator().call_count(nullptr);
        CHECK_OK(add(context, 62 * MiB));
        CHECK_OK(make_pointer(context, KiB, nullptr).free());
        CHECK(listed_bytes(context) == 2 * MiB);
        CHECK(simulator().call_count(nullptr) == calls);
    });
}

TEST_CASE("the reserved ranges hold every block and add up, while pages move and go") {
    const Context context = make_context();
    CHECK(ranges_of(context).empty());
    const std::array streams{make_stream(context), make_stream(context)};
    std::mt19937 random(3);
    std::vector<Buffer> buffers(12);
    for (int round = 1; round <= 150; ++round) {
        const std::size_t size = 1 + random() % (round % 2 == 0 ? 24 * MiB : 64 * KiB);
        buffers[random() % buffers.size()] =
            make_buffer(context, size, GPUMEM_MEMORY_DEVICE, streams.at(random() % 2));
        if (round % 40 == 0) {
            CHECK_OK(gpumem_context_trim(context, 0));
        }
        REQUIRE(listed_bytes(context) == reserved_bytes_of(context));
        REQUIRE(lists_all_blocks(context));
    }
    buffers.clear();
    CHECK_OK(gpumem_context_trim(context, 0));
    CHECK(ranges_of(context).empty());
}

TEST_CASE("the list of reserved ranges stops at its capacity, and gives the full count") {
    const Context context = make_context();
    const Buffer first = make_buffer(context, 20 * MiB);
    Buffer gap = make_buffer(context, 20 * MiB);
    const Buffer last = make_buffer(context, 20 * MiB);
    CHECK_OK(gap.free());
    CHECK_OK(gpumem_context_trim(context, 0));
    std::array<gpumem_range_t, 2> ranges{};
    std::size_t count = 0;
    CHECK_OK(gpumem_context_list_reserved(context, ranges.data(), 1, &count));
    CHECK((count == 2 && ranges[0].size == 20 * MiB && ranges[1].size == 0));

    CHECK_ERROR(gpumem_context_list_reserved(context, nullptr, 1, &count),
                GPUMEM_ERROR_INVALID_ARGUMENT, "ranges");
    CHECK(count == 0);
    CHECK_ERROR(gpumem_context_list_reserved(context, nullptr, 0, nullptr),
                GPUMEM_ERROR_INVALID_ARGUMENT, "out_count");
    CHECK_ERROR(gpumem_context_list_reserved(nullptr, nullptr, 0, &count),
                GPUMEM_ERROR_INVALID_HANDLE);
}

TEST_CASE("the pages of growable and guarded buffers are listed at the pool's addresses") {
    NEEDS_PAGES();
    for (const bool is_guarded : {false, true}) {
        isolated({is_guarded ? "GPUMEM_DEBUG=1" : "GPUMEM_DEBUG=0"}, [&] {
            const Context context = make_context();
            auto options = sized<gpumem_buffer_options_t>();
            options.max_size = is_guarded ? 0 : GiB;
            Buffer buffer;
            REQUIRE_OK(gpumem_buffer_alloc(context, 5 * MiB, &options, buffer.out()));
            CHECK(listed_bytes(context) == reserved_bytes_of(context));
            CHECK_FALSE(lists_all_blocks(context));
        });
    }
}

TEST_CASE("after a fault the ranges are still listed, and outside memory is still taken back") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Context context = make_context();
        const Buffer buffer = make_buffer(context, 20 * MiB);
        CHECK_OK(add(context, MiB));
        REQUIRE(simulator().inject_fault(0, 0) == 0);
        CHECK_STATUS(gpumem_context_status(context), GPUMEM_ERROR_DEVICE_FAULT);
        CHECK(listed_bytes(context) == 20 * MiB);
        CHECK(lists_all_blocks(context));
        CHECK_OK(take_back(context, MiB));
        CHECK(reserved_bytes_of(context) == 20 * MiB);
    });
}
