// A pool's figures, its peaks, and the snapshot of its live blocks.
#include "support/catch.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/simulator.h"
#include "support/workspace.h"

#include <numeric>
#include <random>

using namespace gpumem::testing;

TEST_CASE("the statistics say whether a pool uses slabs") {
    const auto flags_of_used = [](gpumem_context_t context) {
        CHECK(stats_of(context).flags == 0);
        CHECK_OK(try_to_allocate(context, KiB));
        return stats_of(context).flags;
    };
    CHECK(flags_of_used(make_context()) == (on_slabs() ? GPUMEM_POOL_USES_SLABS : 0));

    auto options = sized<gpumem_context_options_t>();
    options.flags = GPUMEM_CONTEXT_SLABS;
    Context context;
    REQUIRE_OK(gpumem_context_create(&options, context.out()));
    CHECK(flags_of_used(context) == GPUMEM_POOL_USES_SLABS);
}

TEST_CASE("GPUMEM_POOL chooses between pages and slabs, and names a value that it cannot read") {
    NEEDS_SIMULATOR();
    for (const bool slabs : {true, false}) {
        isolated({slabs ? "GPUMEM_POOL=slabs" : "GPUMEM_POOL=pages"}, [&] {
            const Context context = make_context();
            const Buffer device = make_buffer(context, KiB);
            const Buffer pinned = make_buffer(context, KiB, GPUMEM_MEMORY_PINNED);
            CHECK((simulator().call_count("cuMemCreate") == 0) == slabs);
            CHECK(simulator().counts().allocations == (slabs ? 2 : 0));
        });
    }
    isolated({"GPUMEM_POOL=puddles"}, [] {
        CHECK_ERROR(gpumem_context_create(nullptr, Context().out()), GPUMEM_ERROR_INVALID_ARGUMENT,
                    "GPUMEM_POOL", "puddles");
    });
}

TEST_CASE("the peak is the most that was live at once, over all streams") {
    const Context context = make_context();
    const Stream first = make_stream(context);
    const Stream second = make_stream(context);
    const auto on = [&](gpumem_stream_t stream, std::size_t size) {
        return make_buffer(context, size, GPUMEM_MEMORY_DEVICE, stream);
    };
    CHECK_OK(on(first, 30 * MiB).free());
    CHECK_OK(on(second, 20 * MiB).free());
    CHECK(stats_of(context).peak_live_bytes == 30 * MiB);
    {
        const Buffer one = on(first, 25 * MiB);
        const Buffer two = on(second, 15 * MiB);
    }
    CHECK(stats_of(context).peak_live_bytes == 40 * MiB);
}

TEST_CASE("the peak stays exact while streams take turns at it") {
    const Context context = make_context();
    const std::array streams{make_stream(context), make_stream(context), make_stream(context)};
    std::array<Buffer, 4> buffers;
    std::array<std::size_t, 4> sizes{};
    std::minstd_rand random(1);
    for (int round = 0; round < 50; ++round) {
        REQUIRE_OK(gpumem_context_reset_peaks(context));
        const auto live = [&] { return std::reduce(sizes.begin(), sizes.end()); };
        std::size_t peak = live();
        // Reading the statistics counts every stream afresh, so many steps pass between readings.
        for (int step = 0; step < 40; ++step) {
            const std::size_t slot = random() % buffers.size();
            REQUIRE_OK(gpumem_buffer_free_async(buffers[slot].release()));
            sizes[slot] = (1 + random() % 4) * KiB;
            buffers[slot] = make_buffer(context, sizes[slot], GPUMEM_MEMORY_DEVICE,
                                        streams[random() % streams.size()]);
            peak = std::max(peak, live());
        }
        const gpumem_pool_stats_t stats = stats_of(context);
        REQUIRE(stats.peak_live_bytes == peak);
        REQUIRE(stats.live_bytes == live());
    }
}

TEST_CASE("resetting the peaks lowers each pool's to its current figures") {
    const Context context = make_context();
    std::vector<Buffer> kept;
    for (const std::uint32_t kind : memory_kinds) {
        kept.push_back(make_buffer(context, 1001, kind));
        CHECK_OK(make_buffer(context, 24 * MiB, kind).free());
    }
    REQUIRE_OK(gpumem_context_trim(context, 0));
    REQUIRE_OK(gpumem_context_reset_peaks(context));
    for (const std::uint32_t kind : memory_kinds) {
        CAPTURE(kind);
        const gpumem_pool_stats_t stats = stats_of(context, kind);
        CHECK(stats.peak_live_bytes == 1001);
        CHECK(stats.peak_reserved_bytes == stats.reserved_bytes);
        CHECK(stats.reserved_bytes < 24 * MiB);

        CHECK_OK(make_buffer(context, 5000, kind).free());
        CHECK(stats_of(context, kind).peak_live_bytes == 6001);
    }
}

TEST_CASE("slices and borrowed buffers add nothing, and a slice keeps its parent's bytes live") {
    const Context context = make_context();
    Buffer whole = make_buffer(context, 5000);
    Buffer slice = make_slice(whole, 256, 100);
    CHECK_OK(borrow(context, address_of(whole), 100).free());
    CHECK_OK(whole.free());
    CHECK(stats_of(context).live_blocks == 1);
    CHECK(stats_of(context).peak_live_bytes == 5000);
    CHECK(snapshot_of(context).at(0).size == 5000);
    CHECK_OK(slice.free());
    CHECK(stats_of(context).live_bytes == 0);
}

TEST_CASE("a snapshot lists one pool's live blocks with their addresses, sizes and labels") {
    const Context context = make_context();
    const Stream stream = make_stream(context);
    for (const std::uint32_t kind : memory_kinds) {
        CHECK(snapshot_of(context, kind).empty());
    }
    std::vector<Buffer> buffers;
    for (const std::uint32_t kind : memory_kinds) {
        buffers.push_back(make_labelled(context, 5 * MiB + 1, "large", kind));
        buffers.push_back(make_labelled(context, 3, "small", kind));
        buffers.push_back(make_buffer(context, 777, kind, stream));
        CHECK_OK(gpumem_buffer_free_async(make_labelled(context, 9, "gone", kind).release()));
    }
    for (const Buffer &buffer : buffers) {
        const gpumem_buffer_info_t info = info_of(buffer);
        CAPTURE(info.kind, info.size);
        const std::vector<LiveBlock> blocks = snapshot_of(context, info.kind);
        CHECK(blocks.size() == 3);
        const auto address = reinterpret_cast<std::uintptr_t>(address_of(buffer));
        const auto found = std::find_if(blocks.begin(), blocks.end(), [&](const LiveBlock &block) {
            return block.address == address;
        });
        REQUIRE((found != blocks.end()));
        CHECK(found->kind == info.kind);
        CHECK(found->size == info.size);
        CHECK(found->label == info.label);
    }
}

TEST_CASE("a snapshot's visitor may free and allocate, and still sees the blocks as they were") {
    struct Visit {
        Context context = make_context();
        std::vector<Buffer> buffers;
        std::vector<std::string> labels;
        Statuses statuses;
    } visit;
    const std::string label(100, 'x');
    for (int index = 0; index < 3; ++index) {
        visit.buffers.push_back(make_labelled(visit.context, KiB, label));
    }
    const auto visitor = [](void *user_data, const gpumem_block_info_t *block) {
        auto &state = *static_cast<Visit *>(user_data);
        state.buffers.clear();
        state.statuses.push_back(try_to_allocate(state.context, KiB));
        state.labels.emplace_back(block->struct_size == sizeof *block ? block->label : "");
    };
    REQUIRE_OK(gpumem_context_snapshot(visit.context, GPUMEM_MEMORY_DEVICE, visitor, &visit));
    CHECK(visit.labels == std::vector(3, label));
    CHECK(visit.statuses == Statuses(3, GPUMEM_SUCCESS));
}

TEST_CASE("a snapshot refuses an unknown kind and a missing visitor") {
    const Context context = make_context();
    const auto ignore = [](void *, const gpumem_block_info_t *) {};
    CHECK_ERROR(gpumem_context_snapshot(context, 3, ignore, nullptr), GPUMEM_ERROR_INVALID_ARGUMENT,
                "kind");
    CHECK_ERROR(gpumem_context_snapshot(context, GPUMEM_MEMORY_DEVICE, nullptr, nullptr),
                GPUMEM_ERROR_INVALID_ARGUMENT, "visit");
}

TEST_CASE("statistics and snapshots do not wait for pending work") {
    const Workspace work;
    const Buffer busy = make_buffer(work.context, KiB);
    const Gate gate(work, nullptr);
    work.set_words(nullptr, busy, 1);
    CHECK(snapshot_of(work.context).size() == 1);
    CHECK_OK(gpumem_context_reset_peaks(work.context));
    CHECK(stats_of(work.context).live_bytes == KiB);
    CHECK(gate.held());
}

TEST_CASE("a snapshot works after a fault") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Context context = make_context();
        const Buffer buffer = make_labelled(context, KiB, "survivor");
        REQUIRE(simulator().inject_fault(0, 0) == 0);
        CHECK_STATUS(gpumem_context_status(context), GPUMEM_ERROR_DEVICE_FAULT);
        CHECK(snapshot_of(context).at(0).label == "survivor");
    });
}
