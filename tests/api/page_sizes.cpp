// Pages are small while the pool is, and very large for very large blocks.
#include "rescue_rig.h"
#include "stream_jobs.h"

namespace gpumem::testing::page_sizes {

#define NEEDS_HUGE_PAGES()                                                                         \
    NEEDS_PAGES();                                                                                 \
    SKIP_UNLESS(device_info().total_bytes >= 40 * GiB, "needs a device of 40 GiB")

// Both sides of the ends of pages, and the two ends of a buffer of 4 GiB and 1 MiB.
constexpr std::size_t sampled_size = 4 * GiB + MiB;
constexpr std::size_t sample_size = 8 * KiB;
constexpr std::array sample_offsets{0UL, 128 * MiB - 100, 512 * MiB - 100, 4 * GiB - 100,
                                    sampled_size - sample_size};

Bytes sample_at(std::size_t offset) {
    return noise(sample_size, offset / MiB);
}

void write_samples(gpumem_buffer_t buffer) {
    for (const std::size_t offset : sample_offsets) {
        REQUIRE_OK(gpumem_buffer_write(buffer, offset, sample_at(offset).data(), sample_size));
    }
}

TEST_CASE("a small pool has small pages, whatever its limit") {
    NEEDS_PAGES();
    for (const std::uint64_t limit : {no_limit, 8 * GiB, GiB}) {
        for (const std::size_t size : {KiB, MiB, 17 * MiB, 301 * MiB}) {
            CAPTURE(limit, size);
            const Context context = make_context(limit);
            const Buffer buffer = make_buffer(context, size);
            CHECK(reserved_bytes_of(context) < size + 2 * MiB);
        }
    }
}

TEST_CASE("a small pool that grows beside a busy stream does so in few pages") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_POOL=pages", "GPUMEM_SIM_SEED=0"}, [] {
        StreamJobs jobs(2);
        StreamJobs::Barrier gate(jobs);
        jobs.run(Owner::buffer, jobs.streams[0], 256 * MiB);
        const std::uint64_t pages = simulator().counts().pages;
        jobs.run(Owner::buffer, jobs.streams[1], 256 * MiB);
        CHECK(simulator().counts().pages - pages == 32);
        CHECK(gate.held());
    });
}

TEST_CASE("up to eight further streams add their block to the slack, or a hundredth of the peak") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_POOL=pages"}, [] {
        for (const auto &[size, percent] : {std::pair{32 * MiB, 3U}, std::pair{128 * MiB, 7U}}) {
            CAPTURE(size);
            const Context context = make_context();
            std::vector<Buffer> kept;
            std::generate_n(std::back_inserter(kept), 10,
                            [&] { return make_buffer(context, GiB); });
            std::vector<Stream> streams(16);
            for (Stream &stream : streams) {
                stream = make_stream(context);
                CHECK_OK(make_buffer(context, size, GPUMEM_MEMORY_DEVICE, stream).free());
            }
            const gpumem_pool_stats_t stats = stats_of(context);
            CHECK(stats.peak_reserved_bytes * 100 / stats.peak_live_bytes == 100 + percent);
        }
    });
}

TEST_CASE("a very large block takes few pages, and wastes a thirty-second at most") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_POOL=pages"}, [] {
        const Context context = make_context();
        for (const auto &[size, most_pages] : {std::pair{2 * GiB, 256U},
                                               {4 * GiB + 1, 33},
                                               {16 * GiB, 32},
                                               {16 * GiB + 1, 33},
                                               {70 * GiB, 140}}) {
            CAPTURE(size);
            Buffer buffer = make_buffer(context, size);
            CHECK(simulator().counts().pages <= most_pages);
            CHECK(reserved_bytes_of(context) <= size + size / 32);
            CHECK_OK(buffer.free());
            REQUIRE_OK(gpumem_context_trim(context, 0));
            CHECK(simulator().counts().pages == 0);
        }
    });
}

TEST_CASE("a very large block fits under a limit that leaves no room for a whole huge page") {
    NEEDS_HUGE_PAGES();
    for (const std::size_t size : {4 * GiB + MiB, 16 * GiB + MiB}) {
        CAPTURE(size);
        CHECK_OK(try_to_allocate(make_context(size + MiB), size));
    }
}

TEST_CASE("the memory of a freed very large block serves smaller ones, and the pool stays tight") {
    NEEDS_HUGE_PAGES();
    for (const Owner owner : all_owners) {
        for (const std::size_t size : {8 * MiB, 64 * MiB}) {
            CAPTURE(owner, size);
            StreamJobs jobs(1);
            jobs.run(owner, jobs.streams[0], 4 * GiB);
            jobs.wait();
            std::vector<Temporary> blocks(4 * GiB / size);
            for (Temporary &block : blocks) {
                block = {owner, jobs.work.context, jobs.streams[0], size};
            }
            CHECK(stats_of(jobs.work.context).peak_reserved_bytes <= 4 * GiB + 4 * GiB / 12);
        }
    }
}

TEST_CASE("smaller buffers do not pin the idle pages of a very large one") {
    NEEDS_HUGE_PAGES();
    const Context context = make_context(4 * GiB);
    CHECK_OK(try_to_allocate(context, 4 * GiB));
    std::vector<Buffer> buffers(4 * GiB / (32 * MiB));
    for (Buffer &buffer : buffers) {
        buffer = make_buffer(context, 32 * MiB);
    }
    for (std::size_t index = 0; index < buffers.size(); ++index) {
        CHECK_OK(index % 4 == 0 ? GPUMEM_SUCCESS : buffers[index].free());
    }
    CHECK_OK(try_to_allocate(context, 3 * GiB));
}

TEST_CASE("smaller buffers reuse a very large one's memory while its stream still works on it") {
    NEEDS_HUGE_PAGES();
    StreamJobs jobs(1);
    Gate gate(jobs.work, jobs.streams[0]);
    jobs.run(Owner::buffer, jobs.streams[0], 4 * GiB);
    jobs.run(Owner::buffer, jobs.streams[0], 3 * GiB);
    CHECK(gate.held());
    gate.open();
    CHECK(stats_of(jobs.work.context).peak_reserved_bytes == 4 * GiB);
    CHECK(jobs.marker.damage() == "");
}

TEST_CASE("a loop that has a very large block and smaller ones in turn settles on its pages") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_POOL=pages"}, [] {
        const Context context = make_context();
        std::uint64_t pages_made = 0;
        for (int round = 0; round < 6; ++round) {
            pages_made = round == 3 ? simulator().call_count("cuMemCreate") : pages_made;
            CHECK_OK(try_to_allocate(context, 8 * GiB));
            std::vector<Buffer> buffers(16);
            for (Buffer &buffer : buffers) {
                buffer = make_buffer(context, 256 * MiB);
            }
        }
        CHECK(simulator().call_count("cuMemCreate") == pages_made);
        CHECK(stats_of(context).peak_reserved_bytes <= 8 * GiB + 8 * GiB / 20);
    });
}

TEST_CASE("a buffer on huge pages keeps its bytes as it grows and shrinks") {
    NEEDS_HUGE_PAGES();
    const Context context = make_context();
    const Buffer buffer = make_buffer(context, sampled_size);
    write_samples(buffer);
    for (const std::size_t size : {sampled_size + MiB, 5 * GiB, 6 * GiB + 1, sampled_size}) {
        CAPTURE(size);
        REQUIRE_OK(gpumem_buffer_resize(buffer, size, nullptr));
        for (const std::size_t offset : sample_offsets) {
            CHECK_BYTES(bytes_of(make_slice(buffer, offset, sample_size)), sample_at(offset));
        }
        const Bytes last = sample_at(sampled_size - sample_size);
        REQUIRE_OK(gpumem_buffer_write(buffer, size - sample_size, last.data(), sample_size));
    }
    CHECK(stats_of(context).peak_reserved_bytes < 7 * GiB);
}

TEST_CASE("bytes on huge pages are rescued after a fault") {
    NEEDS_HUGE_PAGES();
    isolated([] {
        const Workspace work;
        const std::array buffers{make_buffer(work.context, sampled_size),
                                 make_buffer(work.context, 16 * GiB)};
        rescuing::Manifest manifest;
        for (const Buffer &buffer : buffers) {
            write_samples(buffer);
            for (const std::size_t offset : sample_offsets) {
                manifest.add(buffer, sample_at(offset), offset);
            }
        }
        rescuing::make_fault(work);
        CHECK_OK(manifest.rescue());
    });
}

} // namespace gpumem::testing::page_sizes
