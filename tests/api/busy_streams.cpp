// How much memory the pool holds for busy streams of device-ordered pointers.
#include "framework.h"
#include "stream_jobs.h"

#include <random>

namespace gpumem::testing::busy_streams {

struct UnlimitedFramework : Framework {
    UnlimitedFramework() { REQUIRE_OK(gpumem_context_set_limit(pool, no_limit)); }
};

std::vector<RawStream> make_eight_streams() {
    std::vector<RawStream> streams;
    std::generate_n(std::back_inserter(streams), 8, [] { return make_raw_stream(); });
    return streams;
}

TEST_CASE(
    "busy streams that take turns stop trading memory, until they go quiet or it runs short") {
    NEEDS_SIMULATOR();
    NEEDS_PAGES();
    isolated([] {
        const UnlimitedFramework framework;
        const std::vector<RawStream> streams = make_eight_streams();
        std::minstd_rand random(1);
        const auto take_turns = [&](int rounds, std::size_t most_mebibytes) {
            for (; rounds != 0; --rounds) {
                for (const RawStream &stream : streams) {
                    Framework::finish(stream.get());
                    const std::size_t size = (1 + random() % most_mebibytes) * MiB;
                    Framework::set(stream.get(),
                                   make_device_ordered(framework.pool, size, stream.get()), 1);
                }
            }
        };
        take_turns(300, 256);
        const std::uint64_t marks = simulator().call_count("cuCtxRecordEvent");
        take_turns(100, 224);
        CHECK(simulator().call_count("cuCtxRecordEvent") == marks);
        const std::uint64_t reserved = reserved_bytes_of(framework.pool);
        // Each stream's largest block, the streams' slack, and one block that was being lent.
        CHECK(reserved <= (streams.size() + 2) * 256 * MiB);

        // Another stream finds room in their memory, once they have refused it often enough.
        REQUIRE_CUDA(cuda().cuCtxSynchronize());
        std::vector<Pointer> blocks(600);
        for (Pointer &block : blocks) {
            block = make_device_ordered(framework.pool, 2 * MiB, framework.first.get());
        }
        CHECK(reserved_bytes_of(framework.pool) <= reserved + 600 * MiB);

        blocks.clear();
        take_turns(100, 256);
        REQUIRE_OK(gpumem_context_set_limit(framework.pool, reserved_bytes_of(framework.pool)));
        CHECK(try_to_allocate(framework.pool, reserved - 64 * MiB) == GPUMEM_SUCCESS);
    });
}

TEST_CASE("streams that take turns keep no more than each needs, also if the device catches up") {
    NEEDS_SIMULATOR();
    NEEDS_PAGES();
    constexpr std::size_t largest = 250 * MiB;
    isolated([] {
        for (const unsigned seed : {1U, 2U, 3U, 4U}) {
            const UnlimitedFramework framework;
            const std::vector<RawStream> streams = make_eight_streams();
            std::minstd_rand random(seed);
            std::uint64_t marks_when_warm = 0;
            for (std::size_t step = 0; step < 6000; ++step) {
                if (step == 4000) {
                    marks_when_warm = simulator().call_count("cuCtxRecordEvent");
                }
                CUstream stream = streams[step % streams.size()].get();
                const std::size_t size = largest / (1 + random() % 60) + random() % MiB - MiB;
                const Pointer input = make_device_ordered(framework.pool, size, stream);
                Framework::set(stream, make_device_ordered(framework.pool, size, stream), 1);
                Framework::set(stream, make_device_ordered(framework.pool, KiB, stream), 1);
                if (random() % 2 == 0) {
                    REQUIRE_CUDA(cuda().cuCtxSynchronize());
                }
            }
            CHECK(simulator().call_count("cuCtxRecordEvent") - marks_when_warm <= streams.size());
            CHECK(stats_of(framework.pool).peak_reserved_bytes <=
                  streams.size() * (2 * largest + 2 * MiB));
        }
    });
}

TEST_CASE("a stream that keeps enough memory in pieces leaves an idle hole to the other streams") {
    NEEDS_SIMULATOR();
    NEEDS_PAGES();
    isolated([] {
        const UnlimitedFramework framework;
        const std::vector<RawStream> streams = make_eight_streams();
        const auto use = [&](const RawStream &stream, std::size_t size) {
            const Pointer input = make_device_ordered(framework.pool, size, stream.get());
            Framework::set(stream.get(), make_device_ordered(framework.pool, size, stream.get()),
                           1);
        };
        std::minstd_rand random(1);
        for (std::size_t step = 0; step < 800; ++step) {
            use(streams[step % streams.size()], (1 + random() % 100) * MiB);
        }

        // A visitor leaves idle memory behind, which the next two requests collect.
        use(framework.second, 120 * MiB);
        REQUIRE_OK(gpumem_context_forget_stream(framework.pool, framework.second.get()));
        for (const std::size_t size : {MiB, 2 * MiB}) {
            REQUIRE_CUDA(cuda().cuCtxSynchronize());
            use(framework.first, size);
        }

        // The device falls behind, and each stream needs a little more than it has.
        simulator().fail_call("cuEventQuery", 1, CUDA_ERROR_NOT_READY, true);
        const std::uint64_t reserved = reserved_bytes_of(framework.pool);
        for (const RawStream &stream : streams) {
            use(stream, 108 * MiB);
        }
        simulator().fail_call("cuEventQuery", 0, CUDA_SUCCESS, false);
        CHECK(reserved_bytes_of(framework.pool) == reserved);
    });
}

TEST_CASE("a busy stream that outgrows a small pool leaves no pages unused, alone or not") {
    NEEDS_SIMULATOR();
    NEEDS_PAGES();
    isolated([] {
        for (const bool is_alone : {true, false}) {
            CAPTURE(is_alone);
            const UnlimitedFramework framework;
            const Pointer other =
                is_alone ? Pointer()
                         : make_device_ordered(framework.pool, KiB, framework.second.get());
            CUstream stream = framework.first.get();
            const Pointer kept = make_device_ordered(framework.pool, 600 * MiB, stream);
            for (const std::size_t size : {300 * MiB, 400 * MiB, 500 * MiB, 600 * MiB}) {
                Framework::set(stream, make_device_ordered(framework.pool, size, stream), 1);
            }
            CHECK(stats_of(framework.pool).peak_reserved_bytes <= 1248 * MiB);
        }
    });
}

TEST_CASE("one busy stream whose batches grow past a small pool stays tight") {
    NEEDS_SIMULATOR();
    NEEDS_PAGES();
    isolated([] {
        const UnlimitedFramework framework;
        CUstream stream = framework.first.get();
        for (const std::size_t batch : {86 * MiB, 119 * MiB, 172 * MiB}) {
            std::vector<Pointer> live;
            for (const std::size_t times : {1, 1, 1, 4, 4}) {
                live.push_back(make_device_ordered(framework.pool, times * batch, stream));
                Framework::set(stream, live.back(), 1);
            }
        }
        const gpumem_pool_stats_t stats = stats_of(framework.pool);
        CHECK(stats.peak_reserved_bytes <= stats.peak_live_bytes / 100 * 104);
        CHECK(simulator().counts().pages <= stats.reserved_bytes / (8 * MiB) + 8);
    });
}

} // namespace gpumem::testing::busy_streams
