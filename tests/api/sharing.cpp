// One pool's memory passes between streams, threads and sizes, and so stays flat.
#include "support/catch.h"
#include "support/marks.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/simulator.h"

#include <thread>

using namespace gpumem::testing;

TEST_CASE("at the limit a stream gets another's busy memory, after its work and with no wait") {
    const Workspace work(768 * MiB);
    Marker marker(work);
    std::vector<Stream> streams(6);
    for (Stream &stream : streams) {
        stream = make_stream(work.context);
    }
    Gate gate(work, streams.front());
    Marks marks{0, 512 * MiB};
    for (const Stream &stream : streams) {
        ++marks.tag;
        Buffer buffer = make_buffer(work.context, marks.size, GPUMEM_MEMORY_DEVICE, stream);
        REQUIRE_OK(marker.write(stream, buffer, marks));
        REQUIRE_OK(marker.check(stream, buffer, marks));
        REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
    }
    CHECK(gate.held());
    gate.open();
    REQUIRE_OK(gpumem_stream_wait(streams.back(), GPUMEM_WAIT_FOREVER));
    CHECK(marker.damage() == "");
    CHECK(stats_of(work.context).peak_reserved_bytes <= 768 * MiB);
}

TEST_CASE("with no limit a stream gets another's memory once its work has ended") {
    const Workspace work(no_limit);
    Marker marker(work);
    std::vector<Stream> streams(6);
    Marks marks{0, 512 * MiB};
    for (Stream &stream : streams) {
        stream = make_stream(work.context);
        ++marks.tag;
        Buffer buffer = make_buffer(work.context, marks.size, GPUMEM_MEMORY_DEVICE, stream);
        REQUIRE_OK(marker.write(stream, buffer, marks));
        REQUIRE_OK(marker.check(stream, buffer, marks));
        REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
        REQUIRE_OK(gpumem_stream_wait(stream, GPUMEM_WAIT_FOREVER));
    }
    CHECK(marker.damage() == "");
    CHECK(stats_of(work.context).peak_reserved_bytes <= 768 * MiB);
    CHECK(stats_of(work.context).remapped_bytes == 0);
}

TEST_CASE("idle memory of several streams adds up to one large buffer") {
    const Workspace work(128 * MiB);
    Marker marker(work);
    std::vector<Stream> streams(4);
    std::vector<Buffer> buffers;
    for (Stream &stream : streams) {
        stream = make_stream(work.context);
        buffers.push_back(make_buffer(work.context, 32 * MiB, GPUMEM_MEMORY_DEVICE, stream));
    }
    for (std::uint32_t index = 0; index < streams.size(); ++index) {
        REQUIRE_OK(marker.write(streams[index], buffers[index], {index, 32 * MiB}));
        work.slow_down(streams[index]);
        REQUIRE_OK(marker.check(streams[index], buffers[index], {index, 32 * MiB}));
        REQUIRE_OK(gpumem_buffer_free_async(buffers[index].release()));
    }
    const Buffer whole = make_buffer(work.context, 128 * MiB);
    REQUIRE_OK(marker.write(nullptr, whole, {9, 128 * MiB}));
    REQUIRE_OK(gpumem_buffer_wait(whole, GPUMEM_WAIT_FOREVER));
    CHECK(marker.damage() == "");
}

TEST_CASE("memory passes from small blocks to a large one and back") {
    constexpr std::size_t limit = 32 * MiB;
    constexpr std::size_t small_size = 256 * KiB;
    const Workspace work(limit);
    Marker marker(work);
    const Stream small_stream = make_stream(work.context);
    const Stream large_stream = make_stream(work.context);
    std::uint32_t tag = 0;
    const auto fill_the_pool = [&](std::size_t size, gpumem_stream_t stream) {
        std::vector<Buffer> buffers(limit / size);
        const std::uint32_t first_tag = tag;
        for (Buffer &buffer : buffers) {
            buffer = make_buffer(work.context, size);
            REQUIRE_OK(marker.write(stream, buffer, {tag++, size}));
        }
        work.slow_down(stream);
        tag = first_tag;
        for (Buffer &buffer : buffers) {
            REQUIRE_OK(marker.check(stream, buffer, {tag++, size}));
            REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
        }
    };
    fill_the_pool(small_size, small_stream);
    fill_the_pool(limit, large_stream);
    fill_the_pool(small_size, small_stream);
    REQUIRE_OK(gpumem_stream_wait(small_stream, GPUMEM_WAIT_FOREVER));
    CHECK(marker.damage() == "");
    CHECK(stats_of(work.context).peak_reserved_bytes <= limit);
}

TEST_CASE("more streams than the limit has pages can each hold a small buffer") {
    const Context context = make_context(8 * MiB);
    std::vector<Stream> streams(24);
    std::vector<Buffer> buffers;
    for (Stream &stream : streams) {
        stream = make_stream(context);
        buffers.push_back(make_buffer(context, KiB, GPUMEM_MEMORY_DEVICE, stream));
    }
    CHECK(snapshot_of(context).size() == streams.size());
}

TEST_CASE("the memory of a freed stream serves others once its work has ended") {
    const Workspace work;
    Marker marker(work);
    std::uint64_t after_one_stream = 0;
    for (std::uint32_t round = 0; round < 24; ++round) {
        Stream stream = make_stream(work.context);
        std::vector<Buffer> buffers;
        for (const std::size_t size : {KiB, 48 * MiB}) {
            buffers.push_back(make_buffer(work.context, size, GPUMEM_MEMORY_DEVICE, stream));
            REQUIRE_OK(marker.write(stream, buffers.back(), {round, size}));
            REQUIRE_OK(marker.check(stream, buffers.back(), {round, size}));
        }
        if (round % 2 == 0) {
            REQUIRE_OK(gpumem_stream_free_async(stream.release()));
        }
        for (Buffer &buffer : buffers) {
            REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
        }
        REQUIRE_OK(gpumem_stream_free_async(stream.release()));
        REQUIRE_OK(gpumem_context_wait(work.context, GPUMEM_WAIT_FOREVER));
        after_one_stream = round == 0 ? reserved_bytes_of(work.context) : after_one_stream;
    }
    CHECK(stats_of(work.context).peak_reserved_bytes <= 2 * after_one_stream);
    REQUIRE_OK(gpumem_context_trim(work.context, 0));
    CHECK(reserved_bytes_of(work.context) == 0);
    CHECK(marker.damage() == "");
}

TEST_CASE(
    "the busy memory of freed streams piles up to a sixteenth of the device, and no further") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_BYTES=8GiB", "GPUMEM_SIM_SEED=0"}, [] {
        constexpr std::size_t size = 48 * MiB;
        const Workspace work;
        Marker marker(work);
        const std::uint64_t waits = simulator().counts().host_waits;
        // Each stream's work stays behind the gate.
        Stream first = make_stream(work.context);
        Gate gate(work, first);
        const Event opened = make_event(work.context);
        REQUIRE_OK(gpumem_event_record(opened, first));
        for (std::uint32_t round = 0; round < 60; ++round) {
            Stream stream = make_stream(work.context);
            REQUIRE_OK(gpumem_stream_wait_event(stream, opened));
            Buffer buffer = make_buffer(work.context, size, GPUMEM_MEMORY_DEVICE, stream);
            REQUIRE_OK(marker.write(stream, buffer, {round, size}));
            REQUIRE_OK(marker.check(stream, buffer, {round, size}));
            REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
            REQUIRE_OK(gpumem_stream_free_async(stream.release()));
        }
        CHECK(simulator().counts().host_waits == waits);
        gate.open();
        CHECK(marker.damage() == "");
        CHECK(stats_of(work.context).peak_reserved_bytes >= 512 * MiB);
        CHECK(stats_of(work.context).peak_reserved_bytes <= 512 * MiB + 2 * size);
    });
}

TEST_CASE("memory freed on other threads is not stranded there") {
    const Context context = make_context();
    for (int round = 0; round < 16; ++round) {
        Buffer small = make_buffer(context, 512 * KiB);
        Buffer large = make_buffer(context, 48 * MiB);
        std::thread([&] {
            CHECK_OK(gpumem_buffer_free_async(small.release()));
            CHECK_OK(gpumem_buffer_free_async(large.release()));
        }).join();
    }
    CHECK(stats_of(context).peak_reserved_bytes <= 64 * MiB);
    REQUIRE_OK(gpumem_context_trim(context, 0));
    CHECK(reserved_bytes_of(context) == 0);
}

TEST_CASE("a loop that allocates with no stream, launches and frees never waits and stays flat") {
    for (const std::size_t size : {KiB, 3 * MiB, 40 * MiB}) {
        CAPTURE(size);
        const Workspace work;
        Marker marker(work);
        const Stream stream = make_stream(work.context);
        Gate gate(work, stream);
        std::uint64_t after_one_pass = 0;
        // Few enough that the stream's queue does not fill.
        for (std::uint32_t pass = 0; pass < 60; ++pass) {
            Buffer buffer = make_buffer(work.context, size);
            REQUIRE_OK(marker.write(stream, buffer, {pass, size}));
            REQUIRE_OK(marker.check(stream, buffer, {pass, size}));
            REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
            after_one_pass = pass == 0 ? reserved_bytes_of(work.context) : after_one_pass;
        }
        CHECK(gate.held());
        gate.open();
        CHECK(stats_of(work.context).peak_reserved_bytes == after_one_pass);
        CHECK(marker.damage() == "");
    }
}

TEST_CASE("a long loop over changing sizes and streams never waits and holds bounded resources") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Workspace work;
        const std::array<Stream, 2> streams{make_stream(work.context), make_stream(work.context)};
        const std::uint64_t waits = simulator().counts().host_waits;
        std::uint64_t after_warming = 0;
        for (std::size_t pass = 0; pass < 4000; ++pass) {
            Buffer buffer = make_buffer(work.context, std::size_t{1000} << pass % 15);
            REQUIRE_OK(launch(work.kernel("nothing"), streams.at(pass % 2), {indirect(buffer)}));
            REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
            after_warming = pass == 100 ? reserved_bytes_of(work.context) : after_warming;
        }
        CHECK(simulator().counts().host_waits == waits);
        // The simulator's two queues hold 2,048 operations.
        CHECK(simulator().counts().events <= 2048);
        CHECK(reserved_bytes_of(work.context) <= after_warming);
    });
}
