// Changing the limit, trimming, the pressure callback, and what running out of memory says.
#include "api/long_noise.h"
#include "support/catch.h"
#include "support/marks.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/simulator.h"

#include <functional>
#include <thread>

using namespace gpumem::testing;

namespace {

constexpr gpumem_status_t no_room = GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY;

std::string figure(const std::string &name, std::size_t mebibytes) {
    return name + " " + std::to_string(mebibytes * MiB) + " bytes";
}

// A context's pressure callback, for as long as it lives.
class PressureLog {
public:
    PressureLog(gpumem_context_t context, std::function<void()> action)
        : context_(context), action_(std::move(action)) {
        REQUIRE_OK(gpumem_context_set_pressure_callback(context, record, this));
    }
    PressureLog(const PressureLog &) = delete;
    PressureLog &operator=(const PressureLog &) = delete;
    ~PressureLog() { gpumem_context_set_pressure_callback(context_, nullptr, nullptr); }

    int calls = 0;
    std::uint32_t kind = UINT32_MAX;
    std::uint64_t size = 0;
    std::thread::id thread;

private:
    static void record(void *user_data, std::uint32_t kind, std::uint64_t size) {
        auto &log = *static_cast<PressureLog *>(user_data);
        ++log.calls;
        log.kind = kind;
        log.size = size;
        log.thread = std::this_thread::get_id();
        log.action_();
    }

    gpumem_context_t context_;
    std::function<void()> action_;
};

} // namespace

TEST_CASE("a limit can be raised, lowered and removed") {
    const Context context = make_context(64 * MiB);
    CHECK_ERROR(try_to_allocate(context, 96 * MiB), no_room, "limit");
    REQUIRE_OK(gpumem_context_set_limit(context, 96 * MiB));
    CHECK(stats_of(context).limit_bytes == 96 * MiB);
    CHECK_OK(try_to_allocate(context, 96 * MiB));

    REQUIRE_OK(gpumem_context_set_limit(context, 32 * MiB));
    CHECK(reserved_bytes_of(context) <= 32 * MiB);
    CHECK_ERROR(try_to_allocate(context, 33 * MiB), no_room, "limit");
    CHECK_OK(try_to_allocate(context, 32 * MiB));

    REQUIRE_OK(gpumem_context_set_limit(context, 0));
    CHECK(reserved_bytes_of(context) == 0);
    CHECK_ERROR(try_to_allocate(context, 1), no_room, "limit");

    REQUIRE_OK(gpumem_context_set_limit(context, no_limit));
    CHECK(stats_of(context).limit_bytes == no_limit);
    CHECK_OK(try_to_allocate(context, 512 * MiB));
}

TEST_CASE("a lowered limit spares live buffers and the work on freed ones") {
    const Workspace work;
    Marker marker(work);
    const Marks marks{1, 64 * MiB};
    const Buffer live = make_buffer(work.context, marks.size);
    Buffer freed = make_buffer(work.context, marks.size);
    work.slow_down(nullptr);
    REQUIRE_OK(marker.write(nullptr, live, marks));
    REQUIRE_OK(marker.write(nullptr, freed, marks));
    REQUIRE_OK(marker.check(nullptr, freed, marks));
    REQUIRE_OK(gpumem_buffer_free_async(freed.release()));

    REQUIRE_OK(gpumem_context_set_limit(work.context, 32 * MiB));
    CHECK(reserved_bytes_of(work.context) == marks.size);
    CHECK_ERROR(try_to_allocate(work.context, 16 * MiB), no_room, "limit");
    REQUIRE_OK(marker.check(nullptr, live, marks));
    CHECK(marker.damage() == "");
}

TEST_CASE("a limit that was set below the live bytes holds once they are freed") {
    const Context context = make_context();
    Buffer live = make_buffer(context, 64 * MiB);
    REQUIRE_OK(gpumem_context_set_limit(context, 32 * MiB));
    CHECK_OK(live.free());
    CHECK_ERROR(try_to_allocate(context, 48 * MiB), no_room, "limit");
    CHECK_OK(try_to_allocate(context, 16 * MiB));
}

TEST_CASE("a limit that the pool is within is set with no wait") {
    const Workspace work;
    Buffer freed = make_buffer(work.context, 16 * MiB);
    const Gate gate(work, nullptr);
    REQUIRE_OK(launch(work.kernel("nothing"), nullptr, {indirect(freed)}));
    REQUIRE_OK(gpumem_buffer_free_async(freed.release()));
    CHECK_OK(gpumem_context_set_limit(work.context, 64 * MiB));
    CHECK(gate.held());
}

TEST_CASE("a limit can be used to its last whole 2 MiB, and holds for device memory alone") {
    const Context context = make_context(23 * MiB);
    const Buffer most = make_buffer(context, 22 * MiB);
    CHECK_ERROR(try_to_allocate(context, 2 * MiB), no_room, "limit");
    CHECK(stats_of(context).peak_reserved_bytes <= 23 * MiB);
    for (const std::uint32_t kind : {GPUMEM_MEMORY_PINNED, GPUMEM_MEMORY_MANAGED}) {
        CHECK_OK(make_buffer(context, 24 * MiB, kind).free());
        CHECK(stats_of(context, kind).limit_bytes == no_limit);
    }
}

TEST_CASE("a trim returns the idle pages between live blocks to the device") {
    NEEDS_PAGES();
    const Context context = make_context();
    CHECK_OK(try_to_allocate(context, GiB));
    std::vector<Buffer> blocks(16);
    for (Buffer &block : blocks) {
        block = make_buffer(context, 64 * MiB);
    }
    for (std::size_t index = 0; index < blocks.size(); index += 2) {
        CHECK_OK(blocks[index].free());
    }
    const std::uint64_t free_before = device_free_bytes(context);
    REQUIRE_OK(gpumem_context_trim(context, 768 * MiB));
    CHECK(reserved_bytes_of(context) <= 768 * MiB);
    CHECK(reserved_bytes_of(context) >= 704 * MiB);
    REQUIRE_OK(gpumem_context_trim(context, 0));
    CHECK(reserved_bytes_of(context) == 512 * MiB);
    // The margin is for the driver's own page tables.
    CHECK(device_free_bytes(context) >= free_before + 448 * MiB);
}

TEST_CASE("after a trim the driver holds nothing of any stream's or kind's freed memory") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Workspace work;
        const Stream stream = make_stream(work.context);
        for (const std::uint32_t kind : memory_kinds) {
            for (const std::size_t size : {KiB, 3 * MiB, 70 * MiB}) {
                Buffer named = make_buffer(work.context, size, kind, stream);
                Buffer unnamed = make_buffer(work.context, size, kind);
                REQUIRE_OK(
                    launch(work.kernel("nothing"), stream, {indirect(named), indirect(unnamed)}));
                REQUIRE_OK(gpumem_buffer_free_async(named.release()));
                REQUIRE_OK(gpumem_buffer_free_async(unnamed.release()));
            }
        }
        CHECK_OK(make_pointer(work.context, 5 * MiB, nullptr).free());
        REQUIRE_OK(gpumem_context_trim(work.context, 0));
        const gpumem_sim_counts_t counts = simulator().counts();
        CHECK(counts.device_bytes == 0);
        CHECK(counts.pinned_bytes == 0);
        CHECK(counts.mappings == 0);
    });
}

TEST_CASE("the pressure callback can free buffers, and the allocation then succeeds") {
    const Workspace work(64 * MiB);
    Marker marker(work);
    const Stream stream = make_stream(work.context);
    const Marks marks{1, 48 * MiB};
    Buffer cached;
    const auto fill_cache = [&] {
        cached = make_buffer(work.context, marks.size, GPUMEM_MEMORY_DEVICE, stream);
        REQUIRE_OK(marker.write(stream, cached, marks));
        work.slow_down(stream);
        REQUIRE_OK(marker.check(stream, cached, marks));
    };
    const PressureLog log(work.context, [&] { gpumem_buffer_free_async(cached.release()); });

    fill_cache();
    CHECK(log.calls == 0);
    Buffer buffer = make_buffer(work.context, 40 * MiB);
    REQUIRE_OK(marker.write(nullptr, buffer, {2, 40 * MiB}));
    CHECK_OK(buffer.free());
    CHECK(log.calls == 1);
    CHECK(log.kind == GPUMEM_MEMORY_DEVICE);
    CHECK(log.size == 40 * MiB);
    CHECK(log.thread == std::this_thread::get_id());

    fill_cache();
    CHECK_OK(make_pointer(work.context, 40 * MiB, nullptr).free());
    CHECK(log.calls == 2);

    buffer = make_buffer(work.context, KiB);
    fill_cache();
    CHECK_OK(gpumem_buffer_resize(buffer, 40 * MiB, nullptr));
    CHECK(log.calls == 3);
    CHECK(stats_of(work.context).failed_allocations == 0);
    CHECK(marker.damage() == "");
}

TEST_CASE("a collector serves every context after its pressure callback, until it is removed") {
    const Context context = make_context(64 * MiB);
    const Context other = make_context(64 * MiB);
    struct Garbage {
        Buffer buffer;
        int collections = 0;
    } garbage;
    const auto collect = [](void *user_data, std::uint32_t, std::uint64_t) {
        ++static_cast<Garbage *>(user_data)->collections;
        gpumem_buffer_free_async(static_cast<Garbage *>(user_data)->buffer.release());
    };
    Buffer cached = make_buffer(context, 48 * MiB);
    const PressureLog log(context, [&] { garbage.buffer = std::move(cached); });
    CHECK_OK(gpumem_collector_add(collect, &garbage));
    CHECK_OK(gpumem_collector_add(collect, &garbage));
    CHECK_OK(try_to_allocate(context, 32 * MiB));
    CHECK(log.calls == 1);
    CHECK(garbage.collections == 1);

    garbage.buffer = make_buffer(other, 48 * MiB);
    CHECK_OK(try_to_allocate(other, 32 * MiB));
    CHECK(garbage.collections == 2);

    CHECK_ERROR(gpumem_collector_remove(collect, nullptr), GPUMEM_ERROR_NOT_FOUND);
    CHECK_OK(gpumem_collector_remove(collect, &garbage));
    CHECK_ERROR(try_to_allocate(other, 96 * MiB), no_room, "limit");
    CHECK(garbage.collections == 2);
    CHECK_ERROR(gpumem_collector_add(nullptr, nullptr), GPUMEM_ERROR_INVALID_ARGUMENT, "collector");
}

TEST_CASE("a buffer of any kind or size gives its context, limit and all, after that is freed") {
    for (const std::uint32_t kind :
         {GPUMEM_MEMORY_DEVICE, GPUMEM_MEMORY_PINNED, GPUMEM_MEMORY_MANAGED}) {
        for (const std::size_t size : {std::size_t{0}, KiB}) {
            Context context = make_context(64 * MiB);
            Buffer buffer = make_buffer(context, size, kind);
            REQUIRE_OK(context.free());
            REQUIRE_OK(gpumem_buffer_get_context(buffer, context.out()));
            REQUIRE_OK(buffer.free());
            CHECK_ERROR(try_to_allocate(context, 96 * MiB), no_room, "limit");
            CHECK_OK(try_to_allocate(context, 32 * MiB));
        }
    }
}

TEST_CASE("a pressure callback that frees nothing runs once a failure, until it is removed") {
    const Context context = make_context(64 * MiB);
    const Buffer held = make_buffer(context, 48 * MiB);
    const PressureLog log(context, [] {});
    CHECK_ERROR(try_to_allocate(context, 32 * MiB), no_room, "limit");
    CHECK(log.calls == 1);
    CHECK_ERROR(try_to_allocate(context, 32 * MiB), no_room, "limit");
    CHECK(log.calls == 2);
    REQUIRE_OK(gpumem_context_set_pressure_callback(context, nullptr, nullptr));
    CHECK_ERROR(try_to_allocate(context, 32 * MiB), no_room, "limit");
    CHECK(log.calls == 2);
    CHECK(stats_of(context).failed_allocations == 3);
}

TEST_CASE("a growable buffer that finds no whole page fails as any other allocation does") {
    const Context context = make_context();
    const Buffer held = make_buffer(context, 9 * MiB);
    REQUIRE_OK(gpumem_context_set_limit(context, reserved_bytes_of(context)));
    const PressureLog log(context, [] {});
    auto options = sized<gpumem_buffer_options_t>();
    options.max_size = 32 * MiB;
    CHECK_ERROR(gpumem_buffer_alloc(context, KiB, &options, Buffer().out()), no_room, "requested",
                "limit");
    CHECK(log.calls == 1);
    CHECK(stats_of(context).failed_allocations == 1);
}

TEST_CASE("a deep shrink that finds no room for a copy is no failed allocation") {
    const Context context = make_context(256 * MiB);
    SKIP_UNLESS(make_buffer(context, 1) && stats_of(context).flags == 0,
                "slabs cannot be remapped");
    const Buffer buffer = make_buffer(context, 200 * MiB);
    const Buffer neighbour = make_buffer(context, 4 * MiB);
    REQUIRE_OK(gpumem_buffer_resize(buffer, 220 * MiB, nullptr));
    const PressureLog log(context, [] {});
    CHECK_OK(gpumem_buffer_resize(buffer, 90 * MiB, nullptr));
    CHECK(info_of(buffer).size == 90 * MiB);
    CHECK(log.calls == 0);
    CHECK(stats_of(context).failed_allocations == 0);
}

TEST_CASE(
    "a blocking copy that can pin no staging works, and does not call the pressure callback") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Context context = make_context();
        const Bytes data = long_noise(8 * MiB);
        const Buffer buffer = make_buffer(context, data.size());
        const PressureLog log(context, [] {});
        for (const char *entry_point : {"cuMemCreate", "cuMemHostAlloc"}) {
            REQUIRE(simulator().fail_call(entry_point, 1, CUDA_ERROR_OUT_OF_MEMORY, 1) == 0);
        }
        REQUIRE_OK(gpumem_buffer_write(buffer, 0, data.data(), data.size()));
        CHECK_BYTES(bytes_of(buffer), data);
        CHECK(log.calls == 0);
    });
}

TEST_CASE("the pressure callback is not called while cached memory would do") {
    const Context context = make_context(64 * MiB);
    const Stream stream = make_stream(context);
    const PressureLog log(context, [] {});
    CHECK_OK(make_buffer(context, KiB, GPUMEM_MEMORY_DEVICE, stream).free());
    CHECK_OK(make_buffer(context, 40 * MiB, GPUMEM_MEMORY_DEVICE, stream).free());
    CHECK_OK(try_to_allocate(context, 64 * MiB));
    CHECK(log.calls == 0);
}

TEST_CASE("the pressure callback may call gpumem, and its own allocations do not call it again") {
    const Context context = make_context(64 * MiB);
    const Buffer held = make_buffer(context, 48 * MiB);
    Statuses inside;
    const PressureLog log(context, [&] {
        auto stats = sized<gpumem_pool_stats_t>();
        inside = {try_to_allocate(context, KiB), try_to_allocate(context, 32 * MiB),
                  gpumem_context_get_stats(context, GPUMEM_MEMORY_DEVICE, &stats),
                  gpumem_context_trim(context, 0), gpumem_context_set_limit(context, 128 * MiB)};
    });
    CHECK_OK(try_to_allocate(context, 32 * MiB));
    CHECK(log.calls == 1);
    CHECK(inside == Statuses{0, no_room, 0, 0, 0});
}

TEST_CASE("the pressure callback hears of a full device and of a full host") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_BYTES=256MiB"}, [] {
        const Context context = make_context();
        Buffer cached = make_buffer(context, 160 * MiB);
        const PressureLog log(context, [&] { cached.free(); });
        CHECK_OK(try_to_allocate(context, 200 * MiB));
        CHECK(log.calls == 1);

        constexpr std::int32_t driver_out_of_memory = 2;
        for (const char *entry_point : {"cuMemCreate", "cuMemHostAlloc"}) {
            REQUIRE(simulator().fail_call(entry_point, 1, driver_out_of_memory, 1) == 0);
        }
        auto options = sized<gpumem_buffer_options_t>();
        options.kind = GPUMEM_MEMORY_PINNED;
        CHECK_ERROR(gpumem_buffer_alloc(context, 5 * MiB, &options, Buffer().out()),
                    GPUMEM_ERROR_OUT_OF_HOST_MEMORY, "pinned");
        CHECK(log.calls == 2);
        CHECK(log.kind == GPUMEM_MEMORY_PINNED);
        CHECK(log.size == 5 * MiB);
    });
}

TEST_CASE(
    "running out of memory gives the figures and the largest labels, and the next call works") {
    const Context context = make_context(256 * MiB);
    std::vector<Buffer> buffers;
    for (int index = 0; index < 32; ++index) {
        buffers.push_back(make_labelled(context, 64 * KiB, "crumb " + std::to_string(index)));
    }
    buffers.push_back(make_labelled(context, 32 * MiB, "optimizer"));
    buffers.push_back(make_labelled(context, 96 * MiB, "weights"));
    buffers.push_back(make_labelled(context, 64 * MiB, "activations"));
    CHECK_OK(make_labelled(context, 48 * MiB, "departed").free());

    CHECK_ERROR(try_to_allocate(context, 100 * MiB), no_room, figure("requested", 100),
                figure("live", 194), "cached", figure("limit", 256), "device free", "weights",
                "activations", "optimizer");
    const std::string message = gpumem_last_error_message();
    CAPTURE(message);
    CHECK(message.find("weights") < message.find("activations"));
    CHECK(message.find("activations") < message.find("optimizer"));
    CHECK(!mentions(message, "departed"));
    CHECK(message.size() < 600);

    CHECK_OK(gpumem_context_status(context));
    CHECK_BYTES(bytes_of(make_buffer(context, noise(100))), noise(100));
    CHECK_OK(try_to_allocate(context, 48 * MiB));
}

TEST_CASE("a full device's message gives its free bytes, and the failed request takes none") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_BYTES=256MiB"}, [] {
        const Context context = make_context();
        const Buffer held = make_labelled(context, 160 * MiB, "weights");
        CHECK_ERROR(try_to_allocate(context, 128 * MiB), no_room, figure("requested", 128),
                    figure("live", 160), figure("cached", 0), "limit none",
                    figure("device free", 96), "weights");
        CHECK(device_free_bytes(context) == 96 * MiB);
        CHECK_OK(try_to_allocate(context, 96 * MiB));
    });
}
