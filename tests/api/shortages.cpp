// An allocation fails only when there is really no memory for it.
#include "stream_jobs.h"

#include <cmath>
#include <random>

namespace gpumem::testing::shortages {

// One stream fills the limit with blocks, and keeps the first and last of each `stride` of them.
void check_scattered_holes_serve(Owner earlier, Owner later, std::size_t size, std::size_t stride) {
    constexpr std::size_t limit = 64 * MiB;
    const Context context = make_context(limit);
    const std::vector<Stream> streams = make_streams(context, 2);
    std::vector<Temporary> blocks(limit / size);
    for (Temporary &block : blocks) {
        block = {earlier, context, streams[0], size};
    }
    for (std::size_t index = 0; index < blocks.size(); ++index) {
        if (index % stride != 0 && index % stride != stride - 1) {
            blocks[index] = {};
        }
    }
    std::array<Temporary, 3> fresh;
    CHECK_OK(fresh[0].allocate(later, context, streams[1], 256));
    CHECK_OK(fresh[1].allocate(later, context, streams[1], size));
    CHECK_OK(fresh[2].allocate(later, context, streams[1], (stride - 2) * size));
}

void check_all_scattered_holes_serve() {
    for (const Owner earlier : all_owners) {
        for (const Owner later : all_owners) {
            for (const std::size_t size : {64 * KiB, MiB}) {
                CAPTURE(earlier, later, size);
                check_scattered_holes_serve(earlier, later, size, 8);
            }
        }
    }
}

// Blocks of 1 to 16 MiB that replace each other at random, on random streams.
class MidsizeChurn {
public:
    MidsizeChurn(std::size_t stream_count, std::uint64_t limit)
        : context_(make_context(limit)), streams_(make_streams(context_, stream_count)) {}

    gpumem_status_t replace_one_of(std::size_t count) {
        blocks_.resize(std::max(blocks_.size(), count));
        const double share = std::uniform_real_distribution()(dice_);
        const Stream &stream = streams_[dice_() % streams_.size()];
        return blocks_[dice_() % count].allocate(
            Owner::buffer, context_, stream, static_cast<std::size_t>(MiB * std::pow(16, share)));
    }

    gpumem_pool_stats_t stats() const { return stats_of(context_); }

private:
    std::mt19937_64 dice_{1};
    Context context_;
    std::vector<Stream> streams_;
    std::vector<Temporary> blocks_;
};

TEST_CASE("a tiny block does not cost its stream a page") {
    for (const Owner owner : all_owners) {
        for (const std::size_t size : {KiB, 40 * KiB}) {
            CAPTURE(owner, size);
            const Context context = make_context(8 * MiB);
            const std::vector<Stream> streams = make_streams(context, 150);
            std::vector<Temporary> blocks;
            for (const Stream &stream : streams) {
                blocks.emplace_back(owner, context, stream, size);
            }
            CHECK(stats_of(context).live_blocks == streams.size());
        }
    }
}

TEST_CASE("the holes between one stream's live blocks serve another at the limit") {
    check_all_scattered_holes_serve();
}

TEST_CASE("the holes between one stream's live blocks serve another with an old driver too") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_HIDE=cuCtxRecordEvent"}, check_all_scattered_holes_serve);
}

TEST_CASE("the whole limit passes from many streams' small blocks to one buffer") {
    for (const Owner owner : all_owners) {
        CAPTURE(owner);
        StreamJobs jobs(12, 32 * MiB);
        for (const Stream &stream : jobs.streams) {
            for (const std::size_t size : {KiB, 700 * KiB, 3 * MiB}) {
                jobs.run(owner, stream, size);
            }
        }
        jobs.run(owner, jobs.streams.front(), 32 * MiB);
        CHECK(jobs.marker.damage() == "");
    }
}

TEST_CASE("blocks of 1 to 16 MiB stay within a tenth of their live bytes, on one stream or eight") {
    NEEDS_PAGES();
    NEEDS_SIMULATOR();
    for (const std::size_t stream_count : {1, 8}) {
        CAPTURE(stream_count);
        MidsizeChurn churn(stream_count, no_limit);
        for (int step = 0; step < (is_sanitized ? 3000 : 30'000); ++step) {
            REQUIRE_OK(churn.replace_one_of(1000));
        }
        CHECK(churn.stats().peak_reserved_bytes <= churn.stats().peak_live_bytes / 10 * 11);
    }
}

TEST_CASE("blocks of 1 to 16 MiB fill nine tenths of any limit, on few streams or many") {
    NEEDS_PAGES();
    NEEDS_SIMULATOR();
    for (const std::size_t stream_count : {8, 64}) {
        for (const std::uint64_t limit : {1022 * MiB, 1100 * MiB, 4094 * MiB, 4096 * MiB}) {
            CAPTURE(stream_count, limit);
            MidsizeChurn churn(stream_count, limit);
            const std::size_t steps_per_block = is_sanitized ? 2 : 20;
            for (std::size_t step = 0;
                 churn.replace_one_of(1 + step / steps_per_block) == GPUMEM_SUCCESS; ++step) {
            }
            CHECK(churn.stats().live_bytes >= limit / 10 * 9);
        }
    }
}

TEST_CASE("an integrated GPU gives more than the driver says is free") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_BYTES=8GiB"}, [] {
        const auto set_attribute = reinterpret_cast<decltype(&gpumem_sim_set_attribute)>(
            driver_symbol("gpumem_sim_set_attribute"));
        REQUIRE(set_attribute(0, CU_DEVICE_ATTRIBUTE_INTEGRATED, 1) == 0);
        const Context context = make_context();
        REQUIRE(device_free_bytes(context) <= 4 * GiB);
        const Buffer most = make_buffer(context, 7 * GiB);
        CHECK_STATUS(try_to_allocate(context, 2 * GiB), GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
        CHECK(reserved_bytes_of(context) == 7 * GiB);
        CHECK_OK(try_to_allocate(context, 900 * MiB));
    });
}

TEST_CASE("pinned memory comes from any NUMA node once the device's own is full") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_POOL=pages"}, [] {
        const Context context = make_context();
        const Bytes bytes = noise(5 * MiB);
        Buffer near = make_buffer(context, bytes, GPUMEM_MEMORY_PINNED);
        const std::uint64_t slabs = simulator().call_count("cuMemHostAlloc");
        // The node runs out in the middle of a block.
        REQUIRE(simulator().fail_call("cuMemCreate", 2, CUDA_ERROR_OUT_OF_MEMORY, 1) == 0);
        Buffer far = make_buffer(context, bytes.size(), GPUMEM_MEMORY_PINNED);
        Buffer tiny = make_buffer(context, KiB, GPUMEM_MEMORY_PINNED);
        CHECK(simulator().call_count("cuMemHostAlloc") > slabs);
        REQUIRE_OK(gpumem_buffer_write(far, 0, bytes.data(), bytes.size()));
        CHECK_BYTES(bytes_of(far), bytes);
        CHECK_BYTES(bytes_of(near), bytes);

        for (Buffer *buffer : {&near, &far, &tiny}) {
            CHECK_OK(buffer->free());
        }
        REQUIRE_OK(gpumem_context_trim(context, 0));
        CHECK(stats_of(context, GPUMEM_MEMORY_PINNED).reserved_bytes == 0);
    });
}

} // namespace gpumem::testing::shortages
