// While there is room, no stream waits for another on account of memory.
#include "stream_jobs.h"

namespace gpumem::testing::independence {

TEST_CASE("jobs with temporaries of their own end while another stream is held up") {
    for (const Owner owner : all_owners) {
        for (const std::uint64_t limit : {no_limit, 2 * GiB}) {
            for (const std::size_t size : {KiB, 3 * MiB, 256 * MiB}) {
                CAPTURE(owner, limit, size);
                StreamJobs jobs(4, limit);
                for (int round = 0; round < 3; ++round) {
                    Gate gate(jobs.work, jobs.streams.front());
                    for (const Stream &stream : jobs.streams) {
                        jobs.run(owner, stream, size);
                    }
                    for (std::size_t index = 1; index < jobs.streams.size(); ++index) {
                        REQUIRE_OK(gpumem_stream_wait(jobs.streams[index], GPUMEM_WAIT_FOREVER));
                    }
                    REQUIRE(gate.held());
                    gate.open();
                    jobs.wait();
                }
                CHECK(jobs.marker.damage() == "");
                CHECK(stats_of(jobs.work.context).peak_reserved_bytes <= 4 * size + 128 * MiB);
            }
        }
    }
}

TEST_CASE("a new buffer of any size does not wait for the busy memory of a stream, freed or not") {
    for (const Owner owner : all_owners) {
        for (const bool frees_stream : {false, true}) {
            CAPTURE(owner, frees_stream);
            StreamJobs jobs(2);
            Gate gate(jobs.work, jobs.streams[0]);
            jobs.run(owner, jobs.streams[0], 256 * MiB);
            jobs.run(owner, jobs.streams[0], KiB);
            if (frees_stream) {
                REQUIRE_OK(gpumem_stream_free_async(jobs.streams[0].release()));
                jobs.streams[0] = make_stream(jobs.work.context);
            }
            for (const std::size_t size : {KiB, MiB, 64 * MiB, 300 * MiB}) {
                for (const Owner later : all_owners) {
                    jobs.run(later, jobs.streams[frees_stream ? 0 : 1], size);
                }
            }
            REQUIRE_OK(gpumem_stream_wait(jobs.streams[frees_stream ? 0 : 1], GPUMEM_WAIT_FOREVER));
            CHECK(gate.held());
            gate.open();
            CHECK(jobs.marker.damage() == "");
        }
    }
}

TEST_CASE("a stream does not get its own block back while another stream still uses it") {
    StreamJobs jobs(2);
    const Stream &home = jobs.streams[0];
    Gate gate(jobs.work, jobs.streams[1]);
    for (const std::size_t size : {KiB, 64 * MiB}) {
        Buffer buffer = make_buffer(jobs.work.context, size, GPUMEM_MEMORY_DEVICE, home);
        REQUIRE_OK(jobs.marker.write(home, buffer, {1000, size}));
        REQUIRE_OK(jobs.marker.check(jobs.streams[1], buffer, {1000, size}));
        REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
        jobs.run(Owner::buffer, home, size);
    }
    REQUIRE_OK(gpumem_stream_wait(home, GPUMEM_WAIT_FOREVER));
    CHECK(gate.held());
    gate.open();
    CHECK(jobs.marker.damage() == "");
}

TEST_CASE("busy memory fills the device only up to a reserve, which live blocks may still take") {
    NEEDS_SIMULATOR();
    for (const Owner owner : all_owners) {
        CAPTURE(owner);
        isolated({"GPUMEM_SIM_BYTES=8GiB", "GPUMEM_SIM_SEED=0"}, [owner] {
            constexpr std::size_t size = 512 * MiB;
            StreamJobs jobs(24);
            StreamJobs::Barrier gate(jobs);
            for (const Stream &stream : jobs.streams) {
                jobs.run(owner, stream, size);
            }
            CHECK(device_free_bytes(jobs.work.context) >= GiB);
            CHECK(device_free_bytes(jobs.work.context) < GiB + size);
            CHECK(gate.held());
            gate.open();
            CHECK_OK(try_to_allocate(jobs.work.context, 8 * GiB - 64 * MiB));
            CHECK(jobs.marker.damage() == "");
        });
    }
}

TEST_CASE("a host that runs ahead through short-lived streams piles up a bounded amount") {
    NEEDS_SIMULATOR();
    for (const Owner owner : all_owners) {
        for (const std::size_t size : {600 * KiB, 20 * MiB}) {
            CAPTURE(owner, size);
            isolated({"GPUMEM_SIM_BYTES=1GiB", "GPUMEM_SIM_SEED=0"}, [owner, size] {
                StreamJobs jobs(1);
                StreamJobs::Barrier gate(jobs);
                for (int round = 0; round < (is_sanitized ? 60 : 300); ++round) {
                    Stream stream = make_stream(jobs.work.context);
                    jobs.hold_up(stream);
                    jobs.run(owner, stream, size);
                    REQUIRE_OK(gpumem_stream_free_async(stream.release()));
                }
                CHECK(gate.held());
                gate.open();
                CHECK(jobs.marker.damage() == "");
                CHECK(stats_of(jobs.work.context).peak_reserved_bytes <= GiB / 16 + 64 * MiB);
            });
        }
    }
}

TEST_CASE("blocks that wait for another stream's work pile up a bounded amount") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_BYTES=4GiB", "GPUMEM_SIM_SEED=0"}, [] {
        constexpr std::size_t size = 16 * MiB;
        StreamJobs jobs(2);
        StreamJobs::Barrier gate(jobs);
        for (std::uint32_t round = 0; round < 100; ++round) {
            Buffer buffer =
                make_buffer(jobs.work.context, size, GPUMEM_MEMORY_DEVICE, jobs.streams[0]);
            REQUIRE_OK(jobs.marker.write(jobs.streams[0], buffer, {round, size}));
            REQUIRE_OK(jobs.marker.check(jobs.streams[1], buffer, {round, size}));
            REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
        }
        CHECK(gate.held());
        gate.open();
        CHECK(jobs.marker.damage() == "");
        CHECK(stats_of(jobs.work.context).peak_reserved_bytes >= 256 * MiB);
        CHECK(stats_of(jobs.work.context).peak_reserved_bytes <= 256 * MiB + 2 * size);
    });
}

} // namespace gpumem::testing::independence
