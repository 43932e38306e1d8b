// Reuse of freed memory, limits, statistics, and what the pool asks of the driver.
#include "support/catch.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"
#include "support/workspace.h"

using namespace gpumem::testing;

namespace {

// Only one such buffer fits under the limit, so a second must reuse the memory of the first.
constexpr std::size_t tight_limit = 64 * MiB;
constexpr std::size_t most_of_the_limit = 40 * MiB;

} // namespace

TEST_CASE("a freed block waits for its last user on another stream before it is reused") {
    const Workspace work(tight_limit);
    const Stream home = make_stream(work.context);
    const Stream visitor = make_stream(work.context);
    const Stream stranger = make_stream(work.context);
    const Buffer copy = work.filled(0, GPUMEM_MEMORY_PINNED, KiB);

    for (const std::size_t size : {KiB, MiB, most_of_the_limit}) {
        for (gpumem_stream_t next : std::array<gpumem_stream_t, 3>{home, stranger, nullptr}) {
            CAPTURE(size, next == home, next == nullptr);
            Buffer old = make_buffer(work.context, size, GPUMEM_MEMORY_DEVICE, home);
            Buffer old_part = make_slice(old, 0, KiB);
            work.set_words(home, old_part, 1);
            work.slow_down(visitor, next == home ? Workspace::long_delay : Workspace::short_delay);
            work.copy_words(visitor, copy, old_part);
            work.set_words(visitor, old_part, 2);
            CHECK_OK(gpumem_buffer_free_async(old_part.release()));
            CHECK_OK(gpumem_buffer_free_async(old.release()));

            const Buffer fresh = make_buffer(work.context, size, GPUMEM_MEMORY_DEVICE, next);
            const Buffer fresh_part = make_slice(fresh, 0, KiB);
            work.set_words(next, fresh_part, 3);
            CHECK(runs(fresh_part) == Words{3});
            REQUIRE_OK(gpumem_stream_wait(visitor, GPUMEM_WAIT_FOREVER));
            CHECK(runs(fresh_part) == Words{3});
            CHECK(runs(copy) == Words{1});
        }
    }
}

TEST_CASE("pending work follows memory that is merged or split between buffers") {
    const Workspace work(tight_limit);
    const Stream earlier = make_stream(work.context);
    const Stream later = make_stream(work.context);
    const auto replace = [&](std::size_t old_size, std::size_t new_size) {
        CAPTURE(old_size, new_size);
        constexpr std::size_t total = 4 * MiB;
        const std::uint32_t stale = 1;
        const std::uint32_t fresh = 2;
        std::vector<Buffer> buffers;
        while (buffers.size() < total / old_size) {
            buffers.push_back(make_buffer(work.context, old_size));
        }
        work.slow_down(earlier);
        for (Buffer &buffer : buffers) {
            REQUIRE_OK(gpumem_buffer_fill_async(buffer, 0, old_size, &stale, 4, earlier));
            REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
        }
        buffers.clear();
        while (buffers.size() < total / new_size) {
            buffers.push_back(make_buffer(work.context, new_size));
            REQUIRE_OK(gpumem_buffer_fill_async(buffers.back(), 0, new_size, &fresh, 4, later));
        }
        REQUIRE_OK(gpumem_stream_wait(later, GPUMEM_WAIT_FOREVER));
        REQUIRE_OK(gpumem_stream_wait(earlier, GPUMEM_WAIT_FOREVER));
        for (const Buffer &buffer : buffers) {
            CHECK(runs(buffer) == Words{fresh});
        }
    };
    replace(64 * KiB, 256 * KiB);
    replace(256 * KiB, 64 * KiB);
    replace(2 * MiB, 4 * MiB);
    replace(4 * MiB, 2 * MiB);
}

TEST_CASE("the raw address of reused memory is given only after the last user's work") {
    const Workspace work;
    const PrimaryContext current;
    const RawStream outside = make_raw_stream();
    Buffer old = work.filled(0);
    work.slow_down(nullptr);
    work.set_words(nullptr, old, 1);
    CHECK_OK(gpumem_buffer_free_async(old.release()));

    const Buffer fresh = make_buffer(work.context, Workspace::default_size);
    REQUIRE_CUDA(cuda().cuMemsetD32Async(device_pointer(address_of(fresh)), 2,
                                         Workspace::default_size / 4, outside.get()));
    REQUIRE_CUDA(cuda().cuStreamSynchronize(outside.get()));
    REQUIRE_OK(gpumem_context_wait(work.context, GPUMEM_WAIT_FOREVER));
    CHECK(runs(fresh) == Words{2});
}

TEST_CASE("a host buffer dropped while its upload is queued still delivers its bytes") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    for (const std::uint32_t kind : {GPUMEM_MEMORY_PINNED, GPUMEM_MEMORY_MANAGED}) {
        CAPTURE(kind);
        const Buffer destination = work.filled(0);
        Buffer source = work.filled(1, kind);
        Gate gate(work, stream);
        REQUIRE_OK(gpumem_buffer_copy_async(destination, source, stream));
        CHECK_OK(gpumem_buffer_free_async(source.release()));

        const Buffer next = make_buffer(work.context, Workspace::default_size, kind);
        std::fill_n(static_cast<std::uint32_t *>(address_of(next)), KiB, 2);
        CHECK(gate.held());
        gate.open();
        CHECK(runs(destination) == Words{1});
    }
}

TEST_CASE("buffers dropped while their download is queued harm neither it nor their successors") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    Buffer source = work.filled(1);
    const Buffer kept = work.filled(0, GPUMEM_MEMORY_PINNED);
    Buffer dropped = work.filled(0, GPUMEM_MEMORY_PINNED);
    work.slow_down(stream);
    REQUIRE_OK(gpumem_buffer_copy_async(kept, source, stream));
    REQUIRE_OK(gpumem_buffer_copy_async(dropped, source, stream));
    CHECK_OK(gpumem_buffer_free_async(source.release()));
    CHECK_OK(gpumem_buffer_free_async(dropped.release()));

    const Buffer next_pinned = work.filled(2, GPUMEM_MEMORY_PINNED);
    const Buffer next_device = work.filled(3);
    REQUIRE_OK(gpumem_stream_wait(stream, GPUMEM_WAIT_FOREVER));
    CHECK(runs(kept) == Words{1});
    CHECK(runs(next_pinned) == Words{2});
    CHECK(runs(next_device) == Words{3});
}

TEST_CASE("freeing other objects does not wait for a kernel that waits for the host") {
    const Workspace work;
    const Stream busy = make_stream(work.context);
    std::vector<Buffer> buffers;
    for (const std::uint32_t kind : memory_kinds) {
        for (const std::size_t size : {KiB, KiB, 8 * MiB, 8 * MiB}) {
            buffers.push_back(make_buffer(work.context, size, kind));
        }
    }
    Stream stream = make_stream(work.context);
    Event event = make_event(work.context);
    Module module = load_module(work.context);
    Kernel kernel = get_kernel(module, "nothing");
    REQUIRE_OK(launch(kernel, stream, {}));
    REQUIRE_OK(gpumem_event_record(event, stream));

    const Gate gate(work, busy);
    for (std::size_t index = 0; index < buffers.size(); index += 2) {
        CHECK_OK(buffers[index].free());
        CHECK_OK(gpumem_buffer_free_async(buffers[index + 1].release()));
    }
    CHECK_OK(kernel.free());
    CHECK_OK(module.free());
    CHECK_OK(event.free());
    CHECK_OK(stream.free());
    CHECK(gate.held());
}

TEST_CASE("statistics follow each kind's live, peak and reserved bytes") {
    const Context context = make_context();
    for (const std::uint32_t kind : memory_kinds) {
        CAPTURE(kind);
        CHECK(stats_of(context, kind).peak_live_bytes == 0);
        Buffer small = make_buffer(context, 1001, kind);
        Buffer large = make_buffer(context, 3 * MiB, kind);
        const gpumem_pool_stats_t full = stats_of(context, kind);
        CHECK(full.live_blocks == 2);
        CHECK(full.live_bytes == 3 * MiB + 1001);
        CHECK(full.reserved_bytes >= full.live_bytes);

        CHECK_OK(large.free());
        CHECK(stats_of(context, kind).live_bytes == 1001);
        CHECK_OK(gpumem_buffer_free_async(small.release()));
        REQUIRE_OK(gpumem_context_trim(context, 0));
        const gpumem_pool_stats_t empty = stats_of(context, kind);
        CHECK(empty.live_blocks == 0);
        CHECK(empty.live_bytes == 0);
        CHECK(empty.reserved_bytes == 0);
        CHECK(empty.peak_live_bytes == full.live_bytes);
        CHECK(empty.peak_reserved_bytes >= full.reserved_bytes);
    }
}

TEST_CASE("a trim keeps what it is asked to, live buffers and pending work") {
    const Workspace work;
    const Buffer live = work.filled(7);
    const Buffer copy = work.filled(0);
    Buffer freed = make_buffer(work.context, 256 * MiB);
    const std::uint32_t word = 1;
    const std::size_t last_part = 256 * MiB - Workspace::default_size;
    work.slow_down(nullptr);
    REQUIRE_OK(
        gpumem_buffer_fill_async(freed, last_part, Workspace::default_size, &word, 4, nullptr));
    REQUIRE_OK(gpumem_buffer_copy_range_async(copy, 0, freed, last_part, Workspace::default_size,
                                              nullptr));
    CHECK_OK(gpumem_buffer_free_async(freed.release()));

    const std::uint64_t cached = stats_of(work.context).reserved_bytes;
    REQUIRE_OK(gpumem_context_trim(work.context, cached));
    CHECK(stats_of(work.context).reserved_bytes == cached);
    REQUIRE_OK(gpumem_context_trim(work.context, 128 * MiB));
    CHECK(stats_of(work.context).reserved_bytes <= 128 * MiB);
    REQUIRE_OK(gpumem_context_trim(work.context, 0));
    CHECK(stats_of(work.context).reserved_bytes > 0);
    CHECK(runs(live) == Words{7});
    CHECK(runs(copy) == Words{1});
}

TEST_CASE("pinning 129.5 MiB takes about that much, not the next power of two") {
    const Context context = make_context();
    const std::size_t size = 129 * MiB + 512 * KiB;
    const Buffer buffer = make_buffer(context, size, GPUMEM_MEMORY_PINNED);
    CHECK(stats_of(context, GPUMEM_MEMORY_PINNED).reserved_bytes >= size);
    CHECK(stats_of(context, GPUMEM_MEMORY_PINNED).reserved_bytes <= 132 * MiB);

    static_cast<std::uint8_t *>(address_of(buffer))[size - 1] = 42;
    CHECK_BYTES(bytes_of(make_slice(buffer, size - 1, 1)), Bytes{42});
}

// The CPU reads write-combined memory many times slower. Mapped pages have no such mode.
TEST_CASE("pinned slabs are not write-combined") {
    NEEDS_GPU();
    SKIP_UNLESS(on_slabs(), "needs slabs, and the pool uses mapped pages");
    const Context context = make_context();
    const Buffer buffer = make_buffer(context, 129 * MiB + 512 * KiB, GPUMEM_MEMORY_PINNED);
    const PrimaryContext current;
    const auto get_flags =
        reinterpret_cast<PFN_cuMemHostGetFlags_v2030>(driver_symbol("cuMemHostGetFlags"));
    unsigned flags = 0;
    REQUIRE_CUDA(get_flags(&flags, address_of(buffer)));
    CHECK((flags & CU_MEMHOSTALLOC_WRITECOMBINED) == 0);
}

TEST_CASE("pinned buffers are freed and replaced with no wait, and return once their work ends") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    const std::size_t size = 5 * MiB;
    const Buffer destination = make_buffer(work.context, size);
    const auto upload_and_drop_several = [&] {
        Gate gate(work, stream);
        for (int upload = 0; upload < 6; ++upload) {
            Buffer source = make_buffer(work.context, size, GPUMEM_MEMORY_PINNED, stream);
            REQUIRE_OK(gpumem_buffer_copy_async(destination, source, stream));
            REQUIRE_OK(gpumem_buffer_free_async(source.release()));
        }
        CHECK(gate.held());
        gate.open();
        REQUIRE_OK(gpumem_stream_wait(stream, GPUMEM_WAIT_FOREVER));
        return stats_of(work.context, GPUMEM_MEMORY_PINNED).reserved_bytes;
    };
    const std::uint64_t reserved = upload_and_drop_several();
    CHECK(reserved >= 6 * size);
    CHECK(upload_and_drop_several() == reserved);
    CHECK(upload_and_drop_several() == reserved);
}

TEST_CASE("the limit refuses what does not fit, and freeing makes room") {
    const Context context = make_context(tight_limit);
    const Stream stream = make_stream(context);
    CHECK(stats_of(context).limit_bytes == tight_limit);
    Buffer first = make_buffer(context, most_of_the_limit, GPUMEM_MEMORY_DEVICE, stream);
    CHECK_ERROR(gpumem_buffer_alloc(context, most_of_the_limit, nullptr, Buffer().out()),
                GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "limit");
    CHECK(stats_of(context).live_blocks == 1);
    CHECK_OK(gpumem_context_status(context));

    CHECK_OK(gpumem_buffer_free_async(first.release()));
    CHECK_OK(make_buffer(context, KiB).free());
    CHECK_OK(make_buffer(context, tight_limit).free());
    CHECK(stats_of(context).peak_reserved_bytes <= tight_limit);
}

TEST_CASE("a limit of zero is meant only with its flag") {
    auto options = sized<gpumem_context_options_t>();
    options.flags = GPUMEM_CONTEXT_LIMIT_IS_SET;
    Context context;
    CHECK(stats_of(make_context()).limit_bytes == no_limit);
    REQUIRE_OK(gpumem_context_create(&options, context.out()));
    CHECK(stats_of(context).limit_bytes == 0);
    CHECK_ERROR(gpumem_buffer_alloc(context, 1, nullptr, Buffer().out()),
                GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "limit");
    CHECK_OK(make_buffer(context, 0).free());
}

TEST_CASE("GPUMEM_LIMIT is the default limit, and an option overrides it") {
    isolated({"GPUMEM_LIMIT=512 mb"}, [] {
        const Context context = make_context();
        CHECK(stats_of(context).limit_bytes == 512'000'000);
        CHECK_ERROR(gpumem_buffer_alloc(context, 512 * MiB, nullptr, Buffer().out()),
                    GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "limit");
        CHECK(stats_of(make_context(GiB)).limit_bytes == GiB);
    });
    isolated({"GPUMEM_LIMIT=50%"},
             [] { CHECK(stats_of(make_context()).limit_bytes == device_info().total_bytes / 2); });
    isolated({"GPUMEM_LIMIT=plenty"}, [] {
        CHECK_ERROR(gpumem_context_create(nullptr, Context().out()), GPUMEM_ERROR_INVALID_ARGUMENT,
                    "GPUMEM_LIMIT", "plenty");
    });
}

TEST_CASE("a request beyond the device fails and leaves the context healthy") {
    const Context context = make_context();
    for (const std::size_t size : {2 * device_info().total_bytes, SIZE_MAX / 2, SIZE_MAX}) {
        CAPTURE(size);
        const gpumem_status_t status = gpumem_buffer_alloc(context, size, nullptr, Buffer().out());
        // The largest size overflows when it is rounded up, so either status tells the truth.
        const bool overflowed = size == SIZE_MAX && status == GPUMEM_ERROR_OUT_OF_RANGE;
        CHECK_ERROR(status, overflowed ? status : GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
        CHECK(stats_of(context).live_blocks == 0);
        CHECK_OK(gpumem_context_status(context));
    }
    CHECK_BYTES(bytes_of(make_buffer(context, noise(100))), noise(100));
}

TEST_CASE("a full device gives a status, and cached memory makes room for another kind") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_BYTES=268435456"}, [] {
        const Context context = make_context();
        Buffer first = make_buffer(context, 160 * MiB);
        CHECK_ERROR(gpumem_buffer_alloc(context, 160 * MiB, nullptr, Buffer().out()),
                    GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "memory");
        CHECK_OK(first.free());
        CHECK_OK(make_buffer(context, 200 * MiB).free());
        CHECK_OK(make_buffer(context, 160 * MiB, GPUMEM_MEMORY_MANAGED).free());
    });
}

TEST_CASE("pinned memory that the driver refuses is out of host memory") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Context context = make_context();
        for (const char *entry_point : {"cuMemCreate", "cuMemHostAlloc"}) {
            REQUIRE(simulator().fail_call(entry_point, 1, CUDA_ERROR_OUT_OF_MEMORY, 1) == 0);
        }
        auto options = sized<gpumem_buffer_options_t>();
        options.kind = GPUMEM_MEMORY_PINNED;
        CHECK_ERROR(gpumem_buffer_alloc(context, 64 * MiB, &options, Buffer().out()),
                    GPUMEM_ERROR_OUT_OF_HOST_MEMORY, "pinned");
    });
}

TEST_CASE("a warm pool allocates and frees with no driver call") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Workspace work;
        const Stream stream = make_stream(work.context);
        const auto churn = [&] {
            for (const std::uint32_t kind : memory_kinds) {
                for (gpumem_stream_t hint : std::array<gpumem_stream_t, 2>{nullptr, stream}) {
                    std::vector<Buffer> buffers;
                    for (std::size_t size = 1; size <= 4 * MiB; size *= 4) {
                        buffers.push_back(make_buffer(work.context, size, kind, hint));
                    }
                    for (Buffer &buffer : buffers) {
                        REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
                    }
                }
            }
        };
        churn();
        std::uint64_t calls = simulator().call_count(nullptr);
        churn();
        churn();
        CHECK(simulator().call_count(nullptr) == calls);

        Buffer busy = make_buffer(work.context, MiB, GPUMEM_MEMORY_DEVICE, stream);
        work.set_words(stream, busy, 1);
        calls = simulator().call_count(nullptr);
        CHECK_OK(gpumem_buffer_free_async(busy.release()));
        const Buffer next = make_buffer(work.context, MiB, GPUMEM_MEMORY_DEVICE, stream);
        CHECK(simulator().call_count(nullptr) == calls);
    });
}

TEST_CASE("the device's free memory falls with an allocation and returns with a trim") {
    const Context context = make_context();
    const auto free_bytes = [&] {
        std::uint64_t free = 0;
        std::uint64_t total = 0;
        REQUIRE_OK(gpumem_context_get_device_memory(context, &free, &total));
        CHECK(free <= total);
        return free;
    };
    // The margin is for the driver's own page tables.
    const std::uint64_t before = free_bytes();
    Buffer buffer = make_buffer(context, GiB);
    CHECK(free_bytes() + GiB <= before + 64 * MiB);
    CHECK_OK(buffer.free());
    REQUIRE_OK(gpumem_context_trim(context, 0));
    CHECK(free_bytes() + 64 * MiB >= before);
}
