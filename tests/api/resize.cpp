// Changing a buffer's size: in place, by mapping its pages again, by copying, and up to a maximum.
#include "support/catch.h"
#include "support/marks.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"

using namespace gpumem::testing;

namespace {

Buffer make_growable(gpumem_context_t context, std::size_t size, std::size_t max_size) {
    auto options = sized<gpumem_buffer_options_t>();
    options.max_size = max_size;
    Buffer buffer;
    REQUIRE_OK(gpumem_buffer_alloc(context, size, &options, buffer.out()));
    return buffer;
}

// Checks that the marks which remain are intact, and then signs the buffer at its new size.
void resize_signed(Marker &marker, gpumem_buffer_t buffer, Marks &marks, std::size_t size) {
    REQUIRE_OK(gpumem_buffer_resize(buffer, size, nullptr));
    REQUIRE(info_of(buffer).size == size);
    REQUIRE_OK(marker.check(nullptr, buffer, marks, size));
    marks = {marks.tag + 1, size};
    REQUIRE_OK(marker.write(nullptr, buffer, marks));
}

// The copies that a resize queues.
std::uint64_t copies_to_resize(gpumem_buffer_t buffer, std::size_t size) {
    const std::uint64_t before = simulator().call_count("cuMemcpyAsync");
    REQUIRE_OK(gpumem_buffer_resize(buffer, size, nullptr));
    return simulator().call_count("cuMemcpyAsync") - before;
}

} // namespace

TEST_CASE("a resize keeps every byte that remains, and the label, and spares the neighbours") {
    const Context context = make_context();
    const Bytes contents = noise(19 * MiB + 333);
    const Bytes fence = noise(1000, 2);
    const Buffer buffer = make_labelled(context, 1, "vector");
    std::vector<Buffer> neighbours;
    std::size_t size = 1;
    for (const std::size_t next : {100UL, 257UL, 256UL, 70'000UL, 3 * MiB + 1, contents.size(),
                                   45 * MiB, 9 * MiB + 7, 9 * MiB + 7, 1000UL, 1UL}) {
        CAPTURE(size, next);
        const std::size_t written = std::min(size, contents.size());
        REQUIRE_OK(gpumem_buffer_write(buffer, 0, contents.data(), written));
        neighbours.push_back(make_buffer(context, std::max(size, fence.size())));
        REQUIRE_OK(gpumem_buffer_write(neighbours.back(), 0, fence.data(), fence.size()));

        REQUIRE_OK(gpumem_buffer_resize(buffer, next, nullptr));
        size = next;
        CHECK(info_of(buffer).size == size);
        const std::size_t kept = std::min(written, size);
        CHECK_BYTES(bytes_of(make_slice(buffer, 0, kept)),
                    Bytes(contents.data(), contents.data() + kept));
        CHECK_OK(gpumem_buffer_write(buffer, size - 1, "a", 1));
        CHECK_STATUS(gpumem_buffer_write(buffer, size, "a", 1), GPUMEM_ERROR_OUT_OF_RANGE);
    }
    for (const Buffer &neighbour : neighbours) {
        CHECK_BYTES(bytes_of(make_slice(neighbour, 0, fence.size())), fence);
    }
    neighbours.clear();
    CHECK(stats_of(context).live_bytes == 1);
    CHECK(snapshot_of(context).at(0).label == "vector");
    CHECK(std::string(info_of(buffer).label) == "vector");
}

TEST_CASE("a resized buffer counts as one block of the size that was asked for") {
    for (const std::size_t max_size : {0UL, 64 * MiB}) {
        const Context context = make_context();
        const Buffer buffer = make_growable(context, 1000, max_size);
        for (const std::size_t size : {1000UL, 20 * MiB + 1, 50 * MiB + 1, 30 * MiB + 1}) {
            CAPTURE(max_size, size);
            Buffer neighbour = make_buffer(context, 9 * MiB);
            REQUIRE_OK(gpumem_buffer_resize(buffer, size, nullptr));
            CHECK_OK(neighbour.free());
            CHECK(stats_of(context).live_bytes == size);
            CHECK(stats_of(context).live_blocks == 1);
            const std::vector<LiveBlock> blocks = snapshot_of(context);
            CHECK(blocks.size() == 1);
            CHECK(blocks.at(0).size == size);
            CHECK(blocks.at(0).address == device_pointer(address_of(buffer)));
        }
    }
}

TEST_CASE("a buffer that moves keeps its alignment") {
    const Context context = make_context();
    auto options = sized<gpumem_buffer_options_t>();
    options.alignment = 64 * KiB;
    Buffer buffer;
    REQUIRE_OK(gpumem_buffer_alloc(context, 1000, &options, buffer.out()));
    std::vector<Buffer> neighbours;
    for (const std::size_t size : {100 * KiB, 300 * KiB, 5 * MiB, 40 * MiB}) {
        neighbours.push_back(make_buffer(context, size + 256));
        REQUIRE_OK(gpumem_buffer_resize(buffer, size, nullptr));
        CHECK(device_pointer(address_of(buffer)) % options.alignment == 0);
    }
}

TEST_CASE("a buffer with room behind it is resized in place") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Context context = make_context();
        for (const std::size_t size : {64 * KiB, 64 * MiB}) {
            CAPTURE(size);
            const Buffer buffer = make_buffer(context, size);
            const void *address = address_of(buffer);
            CHECK(copies_to_resize(buffer, size / 2 + 1) == 0);
            CHECK(address_of(buffer) == address);
            CHECK(copies_to_resize(buffer, size) == 0);
            CHECK(address_of(buffer) == address);
        }
    });
}

TEST_CASE("a hemmed-in buffer has only its partial last page copied, and a small one all") {
    NEEDS_SIMULATOR();
    NEEDS_PAGES();
    isolated([] {
        const auto copies_to_double = [](std::size_t size) {
            const Context context = make_context();
            const Buffer buffer = make_buffer(context, size);
            const Buffer neighbour = make_buffer(context, size);
            return copies_to_resize(buffer, 2 * size);
        };
        CHECK(copies_to_double(128 * MiB) == 0);
        CHECK(copies_to_double(128 * MiB + 1000) <= 1);
        CHECK(copies_to_double(1000) == 1);
    });
}

TEST_CASE("a large buffer grows under a limit that has no room for a second copy") {
    NEEDS_PAGES();
    for (const std::size_t size_before : {0UL, 5 * MiB + 256}) {
        for (const std::size_t size : {128 * MiB, 129 * MiB + 1001}) {
            CAPTURE(size_before, size);
            const Workspace work(256 * MiB);
            Marker marker(work);
            Marks marks{1, size};
            const Buffer before = make_buffer(work.context, size_before);
            const Buffer buffer = make_buffer(work.context, size);
            const Buffer after = make_buffer(work.context, 20 * MiB);
            REQUIRE_OK(marker.write(nullptr, before, {100, size_before}));
            REQUIRE_OK(marker.write(nullptr, after, {200, 20 * MiB}));
            REQUIRE_OK(marker.write(nullptr, buffer, marks));

            resize_signed(marker, buffer, marks, 192 * MiB);
            REQUIRE_OK(gpumem_context_trim(work.context, 0));
            REQUIRE_OK(marker.check(nullptr, before, {100, size_before}));
            REQUIRE_OK(marker.check(nullptr, after, {200, 20 * MiB}));
            REQUIRE_OK(marker.check(nullptr, buffer, marks));
            CHECK(marker.damage() == "");
        }
    }
}

TEST_CASE("growth does not wait, and is ordered after earlier work and before later work") {
    for (const std::size_t size : {KiB, 3 * MiB + 4, 64 * MiB, 65 * MiB + 1000}) {
        CAPTURE(size);
        const Workspace work;
        Marker marker(work);
        const Stream earlier = make_stream(work.context);
        const Stream resizing = make_stream(work.context);
        const Stream later = make_stream(work.context);
        const Buffer buffer = make_buffer(work.context, size);
        const Buffer neighbour = make_buffer(work.context, size);
        Gate gate(work, earlier);
        REQUIRE_OK(marker.write(earlier, buffer, {1, size}));
        REQUIRE_OK(marker.check(earlier, buffer, {1, size}));

        REQUIRE_OK(gpumem_buffer_resize(buffer, 2 * size, resizing));
        // This may take the memory that the buffer has left.
        const Buffer successor = make_buffer(work.context, size);
        REQUIRE_OK(marker.write(nullptr, successor, {2, size}));
        REQUIRE_OK(marker.check(later, buffer, {1, size}));
        REQUIRE_OK(marker.write(later, buffer, {3, 2 * size}));
        CHECK(gate.held());
        gate.open();

        REQUIRE_OK(gpumem_buffer_wait(successor, GPUMEM_WAIT_FOREVER));
        REQUIRE_OK(gpumem_stream_wait(later, GPUMEM_WAIT_FOREVER));
        REQUIRE_OK(gpumem_context_wait(work.context, GPUMEM_WAIT_FOREVER));
        REQUIRE_OK(marker.check(later, buffer, {3, 2 * size}));
        REQUIRE_OK(marker.check(later, successor, {2, size}));
        CHECK(marker.damage() == "");
    }
}

TEST_CASE("growth into freed memory comes after that memory's work") {
    for (const std::size_t size : {16 * KiB, 32 * MiB}) {
        for (const std::size_t max_size : {0UL, 2 * size}) {
            CAPTURE(size, max_size);
            const Workspace work(on_slabs() ? no_limit : 64 * MiB);
            Marker marker(work);
            const Stream earlier = make_stream(work.context);
            const Buffer buffer = make_growable(work.context, size, max_size);
            Buffer freed = make_buffer(work.context, size);
            REQUIRE_OK(marker.write(earlier, freed, {1, size}));
            REQUIRE_OK(gpumem_buffer_wait(freed, GPUMEM_WAIT_FOREVER));
            work.slow_down(earlier);
            REQUIRE_OK(marker.check(earlier, freed, {1, size}));
            REQUIRE_OK(gpumem_buffer_free_async(freed.release()));

            REQUIRE_OK(gpumem_buffer_resize(buffer, 2 * size, nullptr));
            REQUIRE_OK(marker.write(nullptr, buffer, {2, 2 * size}));
            REQUIRE_OK(gpumem_buffer_wait(buffer, GPUMEM_WAIT_FOREVER));
            CHECK(marker.damage() == "");
        }
    }
}

TEST_CASE("a shrink gives memory back, after the work on the bytes that it cuts off") {
    NEEDS_PAGES();
    for (const std::size_t max_size : {0UL, GiB}) {
        CAPTURE(max_size);
        const Workspace work(128 * MiB);
        Marker marker(work);
        const Stream earlier = make_stream(work.context);
        const Marks marks{1, 128 * MiB};
        const Buffer buffer = make_growable(work.context, marks.size, max_size);
        REQUIRE_OK(marker.write(earlier, buffer, marks));
        REQUIRE_OK(gpumem_buffer_wait(buffer, GPUMEM_WAIT_FOREVER));
        work.slow_down(earlier);
        REQUIRE_OK(marker.check(earlier, buffer, marks));

        REQUIRE_OK(gpumem_buffer_resize(buffer, 32 * MiB, nullptr));
        CHECK(stats_of(work.context).live_bytes == 32 * MiB);
        Buffer successor = make_buffer(work.context, 96 * MiB);
        REQUIRE_OK(marker.write(nullptr, successor, {2, 96 * MiB}));
        CHECK_OK(successor.free());
        REQUIRE_OK(gpumem_context_trim(work.context, 0));
        CHECK(reserved_bytes_of(work.context) == 32 * MiB);
        REQUIRE_OK(marker.check(nullptr, buffer, marks, 32 * MiB));
        CHECK(marker.damage() == "");
    }
}

TEST_CASE("a buffer with a maximum size stays at one address among other allocations") {
    const Workspace work;
    Marker marker(work);
    Marks marks{1, 1000};
    const Buffer buffer = make_growable(work.context, marks.size, 200 * MiB + 1);
    const void *address = address_of(buffer);
    REQUIRE_OK(marker.write(nullptr, buffer, marks));
    std::vector<Buffer> others;
    for (const std::size_t size : {1001UL, 3 * MiB, 70 * MiB + 5, 100UL, 200 * MiB + 1, 9 * MiB}) {
        CAPTURE(size);
        others.push_back(make_buffer(work.context, size));
        REQUIRE_OK(marker.write(nullptr, others.back(), {100, size}));
        resize_signed(marker, buffer, marks, size);
        REQUIRE_OK(gpumem_context_trim(work.context, 0));
        CHECK(address_of(buffer) == address);
    }
    CHECK_ERROR(gpumem_buffer_resize(buffer, 200 * MiB + 2, nullptr), GPUMEM_ERROR_OUT_OF_RANGE,
                "209715201", "209715202");
    REQUIRE_OK(marker.check(nullptr, buffer, marks));
    for (const Buffer &other : others) {
        REQUIRE_OK(marker.check(nullptr, other, {100, info_of(other).size}));
    }
    CHECK(marker.damage() == "");
}

TEST_CASE("a maximum size sets only addresses aside") {
    NEEDS_PAGES();
    const Context context = make_context(64 * MiB);
    Buffer buffer = make_growable(context, MiB, 256 * GiB);
    CHECK_OK(try_to_allocate(context, 48 * MiB));
    CHECK_OK(gpumem_buffer_resize(buffer, 64 * MiB, nullptr));
    CHECK_ERROR(gpumem_buffer_resize(buffer, 65 * MiB, nullptr), GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY,
                "limit");
    CHECK_OK(buffer.free());
    CHECK_OK(try_to_allocate(context, 64 * MiB));
}

TEST_CASE("buffers with a maximum size are never copied, and give their addresses back") {
    NEEDS_SIMULATOR();
    isolated([] {
        Context context = make_context();
        std::uint64_t reservations = 0;
        for (int round = 0; round < 200; ++round) {
            const Buffer buffer = make_growable(context, 1000, 32 * GiB);
            REQUIRE(copies_to_resize(buffer, 20 * MiB) == 0);
            reservations = round == 0 ? simulator().counts().reservations : reservations;
        }
        CHECK(simulator().counts().reservations <= reservations + 2);
        CHECK_OK(context.free());
        CHECK(simulator().live_resources() == "");
    });
}

TEST_CASE("a maximum size must cover the size, and is for device memory") {
    const Context context = make_context();
    auto options = sized<gpumem_buffer_options_t>();
    options.max_size = 1000;
    const gpumem_status_t status = gpumem_buffer_alloc(context, 1001, &options, Buffer().out());
    CHECK_ERROR(status, GPUMEM_ERROR_OUT_OF_RANGE, "1000", "1001");
    for (const std::uint32_t kind : {GPUMEM_MEMORY_PINNED, GPUMEM_MEMORY_MANAGED}) {
        options.kind = kind;
        CHECK_ERROR(gpumem_buffer_alloc(context, 10, &options, Buffer().out()),
                    GPUMEM_ERROR_INVALID_ARGUMENT, "max_size");
    }
    options.kind = GPUMEM_MEMORY_DEVICE;
    options.max_size = SIZE_MAX;
    CHECK_ERROR(gpumem_buffer_alloc(context, 10, &options, Buffer().out()),
                GPUMEM_ERROR_OUT_OF_RANGE, "max_size");
    CHECK(stats_of(context).live_blocks == 0);
}

TEST_CASE("a buffer can be resized from nothing and to nothing") {
    const Context context = make_context();
    for (const std::size_t max_size : {0UL, 32 * MiB}) {
        const Buffer buffer = make_growable(context, 0, max_size);
        CHECK_OK(gpumem_buffer_resize(buffer, 0, nullptr));
        for (const std::size_t size : {100UL, 20 * MiB}) {
            CAPTURE(max_size, size);
            REQUIRE_OK(gpumem_buffer_resize(buffer, size, nullptr));
            REQUIRE_OK(
                gpumem_buffer_write_async(buffer, size - 100, noise(100).data(), 100, nullptr));
            CHECK_BYTES(bytes_of(make_slice(buffer, size - 100, 100)), noise(100));
            REQUIRE_OK(gpumem_buffer_resize(buffer, 0, nullptr));
            CHECK(info_of(buffer).size == 0);
            CHECK(address_of(buffer) == nullptr);
            CHECK(stats_of(context).live_bytes == 0);
        }
    }
}

TEST_CASE("a buffer that a slice holds can only grow within its maximum size") {
    const Context context = make_context();
    for (const std::size_t max_size : {0UL, 32 * MiB}) {
        CAPTURE(max_size);
        const Buffer buffer = make_growable(context, 1000, max_size);
        Buffer slice = make_slice(buffer, 900, 100);
        REQUIRE_OK(gpumem_buffer_write_async(slice, 0, noise(100).data(), 100, nullptr));
        CHECK_ERROR(gpumem_buffer_resize(buffer, 999, nullptr), GPUMEM_ERROR_INVALID_STATE,
                    "slice");
        CHECK_STATUS(gpumem_buffer_resize(buffer, 20 * MiB, nullptr),
                     max_size != 0 ? GPUMEM_SUCCESS : GPUMEM_ERROR_INVALID_STATE);
        CHECK(info_of(slice).size == 100);
        CHECK_BYTES(bytes_of(slice), noise(100));

        CHECK_OK(slice.free());
        CHECK_OK(gpumem_buffer_resize(buffer, 30 * MiB, nullptr));
        CHECK_BYTES(bytes_of(make_slice(buffer, 900, 100)), noise(100));
    }
}

TEST_CASE("only a whole device buffer of the pool can be resized") {
    const Context context = make_context();
    const Buffer whole = make_buffer(context, 1000);
    const std::array<Buffer, 4> others{make_buffer(context, 100, GPUMEM_MEMORY_PINNED),
                                       make_buffer(context, 100, GPUMEM_MEMORY_MANAGED),
                                       make_slice(whole, 0, 100),
                                       borrow(context, address_of(whole), 100)};
    for (const Buffer &other : others) {
        CHECK_ERROR(gpumem_buffer_resize(other, 200, nullptr), GPUMEM_ERROR_INVALID_ARGUMENT);
        CHECK(info_of(other).size == 100);
    }
    CHECK_ERROR(gpumem_buffer_resize(nullptr, 200, nullptr), GPUMEM_ERROR_INVALID_HANDLE);
}

TEST_CASE("a resize that fails changes nothing") {
    for (const std::size_t size : {KiB, 40 * MiB}) {
        CAPTURE(size);
        const Workspace work(96 * MiB);
        Marker marker(work);
        const Buffer buffer = make_buffer(work.context, size);
        const Buffer neighbour = make_buffer(work.context, 40 * MiB);
        const void *address = address_of(buffer);
        REQUIRE_OK(marker.write(nullptr, buffer, {1, size}));
        Stream stream = make_stream(work.context);
        gpumem_stream_t stale = stream;
        CHECK_OK(stream.free());

        CHECK_ERROR(gpumem_buffer_resize(buffer, size + 1, stale), GPUMEM_ERROR_INVALID_HANDLE);
        for (const std::size_t too_large : {64 * MiB, GiB, SIZE_MAX / 2, SIZE_MAX}) {
            CHECK_ERROR(gpumem_buffer_resize(buffer, too_large, nullptr),
                        GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
        }
        CHECK(info_of(buffer).size == size);
        CHECK(address_of(buffer) == address);
        CHECK(stats_of(work.context).live_bytes == size + 40 * MiB);
        REQUIRE_OK(marker.check(nullptr, buffer, {1, size}));
        CHECK(marker.damage() == "");
    }
}

TEST_CASE("a resize that the driver fails at any call leaves the bytes and leaks nothing") {
    NEEDS_SIMULATOR();
    isolated([] {
        for (const std::size_t max_size : {0UL, 128 * MiB}) {
            gpumem_status_t status = GPUMEM_ERROR_DRIVER;
            bool was_reached = true;
            for (std::uint64_t nth = 1; was_reached; ++nth) {
                CAPTURE(max_size, nth);
                const Workspace work;
                Marker marker(work);
                const Marks marks{1, 33 * MiB};
                const Buffer buffer = make_growable(work.context, marks.size, max_size);
                const Buffer neighbour = make_buffer(work.context, 20 * MiB);
                REQUIRE_OK(marker.write(nullptr, buffer, marks));

                const std::uint64_t calls = simulator().call_count(nullptr);
                REQUIRE(simulator().fail_call(nullptr, nth, CUDA_ERROR_OUT_OF_MEMORY, 0) == 0);
                status = gpumem_buffer_resize(buffer, 50 * MiB, nullptr);
                REQUIRE(simulator().fail_call(nullptr, 0, 0, 0) == 0);
                was_reached = simulator().call_count(nullptr) - calls >= nth;

                CHECK(info_of(buffer).size == (status == GPUMEM_SUCCESS ? 50 * MiB : marks.size));
                REQUIRE_OK(marker.check(nullptr, buffer, marks));
                CHECK(marker.damage() == "");
            }
            CHECK_OK(status);
        }
        CHECK(simulator().counts().device_bytes == 0);
    });
}

TEST_CASE("a growth that fails names its whole size and keeps no memory") {
    const Context context = make_context(256 * MiB);
    const Buffer buffer = make_growable(context, 0, 200 * MiB);
    SKIP_UNLESS(stats_of(context).flags == 0, "slabs take the maximum at once");
    const Buffer other = make_buffer(context, 128 * MiB);
    CHECK_ERROR(gpumem_buffer_resize(buffer, 200 * MiB, nullptr), GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY,
                "limit");
    CHECK(stats_of(context).reserved_bytes == 128 * MiB);
    const Buffer roomy = make_growable(context, 0, GiB);
    CHECK_ERROR(gpumem_buffer_resize(roomy, GiB, nullptr), GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY,
                std::to_string(GiB));
}
