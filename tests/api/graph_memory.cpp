// The memory that a graph holds, and that which its capture allocates and frees.
#include "api/graph_rig.h"
#include "support/callback_log.h"

namespace gpumem::testing::graphs {

TEST_CASE("a graph's memory and code outlive their handles, pressure and trims") {
    GraphRig work(256 * MiB);
    constexpr std::size_t size = 12 * MiB;
    const Buffer result = work.filled(0);
    std::vector<Buffer> neighbours;
    Graph graph;
    {
        neighbours.push_back(work.temporary(size));
        const Buffer held = work.filled(10, GPUMEM_MEMORY_DEVICE, size);
        neighbours.push_back(make_buffer(work.context, size));
        const Buffer middle = make_slice(held, size / 2, Workspace::default_size);
        graph = capture(work.stream, [&] {
            work.increment_words(work.stream, middle);
            REQUIRE_OK(gpumem_buffer_copy_async(result, middle, work.stream));
        });
    }
    work.kernels.clear();
    CHECK_OK(work.module.free());

    // Each round's blocks are too large for the last round's holes, so idle pages have to move.
    std::uint32_t expected = 10;
    for (const std::size_t block : {size, 2 * size, 5 * size}) {
        neighbours.clear();
        const std::uint32_t zero = 0;
        for (Buffer next; gpumem_buffer_alloc(work.context, block, nullptr, next.out()) == 0;) {
            REQUIRE_OK(gpumem_buffer_fill(next, 0, block, &zero, sizeof zero));
            neighbours.push_back(std::exchange(next, Buffer()));
        }
        CHECK(last_error().status == GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
        replay(graph);
        CHECK(runs(result) == Words{++expected});
    }
    neighbours.clear();
    CHECK_OK(gpumem_context_trim(work.context, 0));
    replay(graph);
    CHECK(runs(result) == Words{++expected});
    CHECK_OK(graph.free());
    CHECK(stats_of(work.context).live_blocks == 1);
}

TEST_CASE("a buffer that a graph holds cannot be resized until the graph is freed") {
    const GraphRig work;
    const Buffer buffer = work.filled(1);
    Graph graph = work.incrementing(buffer);
    CHECK_ERROR(gpumem_buffer_resize(buffer, 8 * MiB, nullptr), wrong_time, "graph");
    replay(graph);
    CHECK_OK(graph.free());
    CHECK_OK(gpumem_buffer_resize(buffer, 8 * MiB, nullptr));
    CHECK(runs(make_slice(buffer, 0, Workspace::default_size)) == Words{2});
}

TEST_CASE("adopted memory is released only after the graph that uses it") {
    const GraphRig work;
    const Buffer owner = work.filled(1);
    CallbackLog release;
    Buffer adopted;
    REQUIRE_OK(gpumem_buffer_adopt(work.context, address_of(owner), Workspace::default_size,
                                   nullptr, CallbackLog::record, &release, adopted.out()));
    Graph graph = work.incrementing(adopted);
    CHECK_OK(adopted.free());
    replay(graph, work.stream);
    finish(work.stream);
    CHECK(release.so_far().empty());
    CHECK_OK(graph.free());
    CHECK(release.wait_for(1) == Statuses{GPUMEM_SUCCESS});
    CHECK(runs(owner) == Words{2});
}

TEST_CASE("temporaries that are freed in a capture share memory, which nothing else gets") {
    const GraphRig work;
    constexpr std::size_t size = 16 * MiB;
    constexpr std::size_t used = Workspace::default_size;
    constexpr std::uint32_t steps = 32;
    const Buffer input = work.filled(0);
    Buffer output;
    const std::uint64_t before = stats_of(work.context).reserved_bytes;
    Graph graph = capture(work.stream, [&] {
        for (std::uint32_t step = 0; step < steps; ++step) {
            Buffer next = work.temporary(size);
            const Buffer &last = step == 0 ? input : output;
            REQUIRE_OK(gpumem_buffer_copy_range_async(next, 0, last, 0, used, work.stream));
            REQUIRE_OK(
                launch(work.kernel("increment_words"), work.stream, {writes(next), value(1U)}));
            REQUIRE_OK(step % 2 == 0 ? output.free() : gpumem_buffer_free_async(output.release()));
            output = std::move(next);
        }
    });
    CHECK(stats_of(work.context).reserved_bytes - before < steps / 4 * size);

    const std::array bystanders{work.temporary(size), work.temporary(size)};
    for (const std::uint32_t start : {100, 200}) {
        set_all(input, start);
        for (const Buffer &bystander : bystanders) {
            set_all(make_slice(bystander, 0, used), 9);
        }
        replay(graph);
        CHECK(runs(make_slice(output, 0, used)) == Words{start + steps, start});
        for (const Buffer &bystander : bystanders) {
            CHECK(runs(make_slice(bystander, 0, used)) == Words{9});
        }
    }
    CHECK_OK(graph.free());
    CHECK(stats_of(work.context).live_blocks == 4);
}

TEST_CASE("a temporary's memory serves the next only once its slices are freed too") {
    const GraphRig work;
    Buffer second;
    Buffer third;
    const Graph graph = capture(work.stream, [&] {
        Buffer slice = make_slice(make_slice(work.temporary(), 0, KiB), 0, 256);
        work.set_words(work.stream, slice, 1);
        const std::uint64_t blocks = stats_of(work.context).live_blocks;
        second = work.temporary();
        CHECK(stats_of(work.context).live_blocks == blocks + 1);

        REQUIRE_OK(gpumem_buffer_free_async(slice.release()));
        third = work.temporary();
        CHECK(stats_of(work.context).live_blocks == blocks + 1);
    });
    CHECK(address_of(second) != address_of(third));
}

TEST_CASE("a temporary gets its alignment, though freed ones of its size lie elsewhere") {
    const GraphRig work;
    auto options = sized<gpumem_buffer_options_t>();
    options.flags = GPUMEM_BUFFER_TEMPORARY;
    options.stream = work.stream;
    options.alignment = 64 * KiB;
    std::array<Buffer, 2> aligned;
    const Graph graph = capture(work.stream, [&] {
        // Neighbours, of which one at most is aligned by chance.
        for (const Buffer &buffer : std::array{work.temporary(), work.temporary()}) {
            work.set_words(work.stream, buffer, 1);
        }
        for (Buffer &buffer : aligned) {
            REQUIRE_OK(
                gpumem_buffer_alloc(work.context, Workspace::default_size, &options, buffer.out()));
        }
    });
    for (const Buffer &buffer : aligned) {
        CHECK(reinterpret_cast<std::uintptr_t>(address_of(buffer)) % options.alignment == 0);
    }
}

TEST_CASE("bytes that come from outside a capture survive their buffer's free inside it") {
    const GraphRig work;
    const Buffer result = work.filled(0);
    for (const std::string way : {"before the capture", "blocking write", "other stream"}) {
        CAPTURE(way);
        Buffer constant;
        if (way == "before the capture") {
            constant = work.ordinary();
            work.set_words(work.stream, constant, 7);
        }
        const Graph graph = capture(work.stream, [&] {
            if (way == "blocking write") {
                constant = work.ordinary();
                set_all(constant, 7);
            } else if (way == "other stream") {
                constant = work.ordinary();
                work.slow_down(work.other);
                work.set_words(work.other, constant, 7);
            }
            work.copy_words(work.stream, result, constant);
            CHECK_OK(gpumem_buffer_free_async(constant.release()));
            work.use_and_drop_temporary();
        });
        for (int round = 0; round < 3; ++round) {
            set_all(result, 0);
            replay(graph, work.stream);
            CHECK(runs(result) == Words{7});
            work.scribble();
        }
    }
}

TEST_CASE("bytes that come from outside a capture survive its earlier temporaries") {
    const GraphRig work;
    const Buffer result = work.filled(0);
    const Words sevens(Workspace::default_size / sizeof(std::uint32_t), 7);
    auto options = sized<gpumem_buffer_options_t>();
    options.stream = work.stream;
    for (const std::string way : {"from host", "blocking write", "other stream"}) {
        CAPTURE(way);
        const Graph graph = capture(work.stream, [&] {
            work.use_and_drop_temporary();
            Buffer constant;
            if (way == "from host") {
                REQUIRE_OK(gpumem_buffer_from_host(work.context, sevens.data(),
                                                   Workspace::default_size, &options,
                                                   constant.out()));
            } else if (way == "blocking write") {
                constant = work.ordinary();
                set_all(constant, 7);
            } else {
                constant = work.ordinary();
                work.set_words(work.other, constant, 7);
            }
            work.copy_words(work.stream, result, constant);
        });
        replay(graph);
        CHECK(runs(result) == Words{7});
    }
}

TEST_CASE("a buffer that took a temporary's memory is an ordinary one once the graph is freed") {
    const GraphRig work;
    auto options = sized<gpumem_buffer_options_t>();
    options.stream = work.stream;
    options.flags = GPUMEM_BUFFER_TEMPORARY;
    options.label = "output";
    Buffer output;
    Graph graph = capture(work.stream, [&] {
        work.use_and_drop_temporary();
        REQUIRE_OK(gpumem_buffer_alloc(work.context, KiB, &options, output.out()));
        work.set_words(work.stream, output, 1);
    });
    replay(graph);
    CHECK_OK(graph.free());
    CHECK(std::string(info_of(output).label) == "output");
    CHECK_OK(gpumem_buffer_resize(output, 8 * MiB, nullptr));
    CHECK(runs(make_slice(output, 0, KiB)) == Words{1});
}

TEST_CASE("buffers of every kind can be allocated in a capture, and each replay zeroes them") {
    const GraphRig work;
    work.scribble();
    std::array<Buffer, memory_kinds.size()> buffers;
    const Graph graph = capture(work.stream, [&] {
        for (const std::uint32_t kind : memory_kinds) {
            auto options = sized<gpumem_buffer_options_t>();
            options.flags = GPUMEM_BUFFER_ZEROED;
            options.kind = kind;
            options.stream = work.stream;
            REQUIRE_OK(
                gpumem_buffer_alloc(work.context, 4 * KiB, &options, buffers.at(kind).out()));
            work.increment_words(work.stream, buffers.at(kind));
        }
    });
    replay(graph);
    replay(graph);
    for (const Buffer &buffer : buffers) {
        CHECK(runs(buffer) == Words{1});
    }
}

TEST_CASE("a replay waits for the last user of memory that its capture allocated") {
    const GraphRig work;
    const Buffer seen = work.filled(0);
    Buffer old = work.temporary();
    set_all(old, 1);
    work.slow_down(work.other);
    work.copy_words(work.other, seen, old);
    CHECK_OK(gpumem_buffer_free_async(old.release()));
    const Graph graph = capture(work.stream, [&] { work.use_and_drop_temporary(); });
    replay(graph, work.stream);
    finish(work.stream);
    CHECK(runs(seen) == Words{1});
}

} // namespace gpumem::testing::graphs
