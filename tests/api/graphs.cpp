// Capturing a stream into a graph, replaying it, and the memory that it holds meanwhile.
#include "support/callback_log.h"
#include "support/catch.h"
#include "support/handle_types.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"

#include <thread>

using namespace gpumem::testing;

namespace {

constexpr gpumem_status_t wrong_time = GPUMEM_ERROR_INVALID_STATE;

// A workspace with a stream to capture, and another one.
struct Studio : Workspace {
    using Workspace::Workspace;

    Buffer ordinary() const {
        return make_buffer(context, default_size, GPUMEM_MEMORY_DEVICE, stream);
    }

    Buffer temporary(std::size_t size = default_size) const {
        auto options = sized<gpumem_buffer_options_t>();
        options.flags = GPUMEM_BUFFER_TEMPORARY;
        options.stream = stream;
        Buffer buffer;
        REQUIRE_OK(gpumem_buffer_alloc(context, size, &options, buffer.out()));
        return buffer;
    }

    void use_and_drop_temporary() const {
        Buffer buffer = temporary();
        set_words(stream, buffer, 0xBAD);
        REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
    }

    Graph incrementing(gpumem_buffer_t buffer) const {
        return capture(stream, [&] { increment_words(stream, buffer); });
    }

    // Overwrites whatever the pools would hand out next, to either stream.
    void scribble(std::size_t size = default_size) const {
        const std::uint32_t rubbish = 0xBAD;
        std::vector<Buffer> taken;
        for (const std::uint32_t kind : memory_kinds) {
            for (gpumem_stream_t user : std::array<gpumem_stream_t, 4>{stream, stream, other, {}}) {
                taken.push_back(make_buffer(context, size, kind, user));
                REQUIRE_OK(gpumem_buffer_fill(taken.back(), 0, size, &rubbish, sizeof rubbish));
            }
        }
        for (const Buffer &buffer : taken) {
            REQUIRE_OK(gpumem_buffer_wait(buffer, 0));
        }
    }

    Stream stream = make_stream(context);
    Stream other = make_stream(context);
};

void replay(gpumem_graph_t graph, gpumem_stream_t stream = nullptr) {
    REQUIRE_OK(gpumem_graph_launch(graph, stream));
}

void finish(gpumem_stream_t stream) {
    REQUIRE_OK(gpumem_stream_wait(stream, GPUMEM_WAIT_FOREVER));
}

void set_all(gpumem_buffer_t buffer, std::uint32_t word) {
    const Words words(info_of(buffer).size / sizeof word, word);
    REQUIRE_OK(gpumem_buffer_write(buffer, 0, words.data(), words.size() * sizeof word));
}

} // namespace

TEST_CASE("captured work does not run, and every replay runs all of it") {
    const Studio work;
    for (const std::uint32_t kind : memory_kinds) {
        CAPTURE(kind);
        const Buffer count = work.filled(0, kind);
        const Buffer result = work.filled(0, GPUMEM_MEMORY_PINNED);
        const std::array<std::uint32_t, 2> pattern{1000, 2000};
        const Graph graph = capture(work.stream, [&] {
            work.increment_words(work.stream, count);
            REQUIRE_OK(gpumem_buffer_copy_async(result, count, work.stream));
            REQUIRE_OK(gpumem_buffer_fill_async(result, 8, 8, pattern.data(), 8, work.stream));
        });
        finish(work.stream);
        CHECK(runs(count) == Words{0});
        for (std::uint32_t round = 1; round <= 50; ++round) {
            replay(graph, round % 2 == 0 ? work.stream : work.other);
            if (round % 10 == 0) {
                CHECK(runs(result) == Words{round, 1000, 2000, round});
            }
        }
    }
}

TEST_CASE("a captured write keeps the bytes of its capture, and a copy's staging stays its own") {
    const Studio work;
    constexpr std::size_t size = Workspace::default_size;
    const Buffer device = work.filled(0);
    const Buffer pinned = work.filled(0, GPUMEM_MEMORY_PINNED);
    const Buffer result = work.filled(0, GPUMEM_MEMORY_PINNED);
    const Graph graph = capture(work.stream, [&] {
        for (const Buffer *target : {&device, &pinned}) {
            const Bytes source = noise(size, target == &device ? 1 : 2);
            REQUIRE_OK(gpumem_buffer_write_async(*target, 0, source.data(), size, work.stream));
        }
        REQUIRE_OK(gpumem_buffer_copy_async(result, pinned, work.stream));
    });
    for (int round = 0; round < 3; ++round) {
        work.scribble();
        const Buffer bystander = work.filled(9);
        set_all(device, 0);
        set_all(result, 0);
        replay(graph);
        CHECK_BYTES(bytes_of(device), noise(size, 1));
        CHECK_BYTES(bytes_of(result), noise(size, 2));
        CHECK(runs(bystander) == Words{9});
    }
}

TEST_CASE("a replay is ordered after and before conflicting work on other streams") {
    const Studio work;
    const Buffer input = work.filled(0);
    const Buffer output = work.filled(0);
    const Buffer seen = work.filled(0);

    // This writer is still pending during the capture.
    work.slow_down(work.other);
    work.set_words(work.other, input, 1);
    const Graph graph = capture(work.stream, [&] { work.copy_words(work.stream, output, input); });
    replay(graph, work.stream);
    finish(work.stream);
    CHECK(runs(output) == Words{1});

    // An earlier reader of what it writes.
    set_all(input, 2);
    work.slow_down(work.other);
    work.copy_words(work.other, seen, output);
    replay(graph, work.stream);
    finish(work.stream);
    CHECK(runs(seen) == Words{1});

    // A later reader of what it writes.
    set_all(input, 3);
    work.slow_down(work.stream);
    replay(graph, work.stream);
    work.copy_words(work.other, seen, output);
    finish(work.other);
    CHECK(runs(seen) == Words{3});

    // A later writer of what it reads.
    set_all(input, 4);
    work.slow_down(work.stream);
    replay(graph, work.stream);
    work.set_words(work.other, input, 5);
    finish(work.other);
    CHECK(runs(output) == Words{4});
}

TEST_CASE("a replay does not wait for other readers, or for other slices") {
    const Studio work;
    const Buffer input = work.filled(1);
    const Buffer whole = work.filled(0, GPUMEM_MEMORY_DEVICE, 2 * Workspace::default_size);
    const Buffer low = make_slice(whole, 0, Workspace::default_size);
    const Buffer high = make_slice(whole, Workspace::default_size, Workspace::default_size);
    const Graph graph = capture(work.stream, [&] { work.copy_words(work.stream, low, input); });
    const Gate gate(work, work.other);
    work.copy_words(work.other, high, input);
    replay(graph, work.stream);
    CHECK(runs(low) == Words{1});
    CHECK(gate.held());
}

TEST_CASE("a replay is ordered with a module's global, even one that is asked for later") {
    const Studio work;
    const Workspace brake; // its launches do not use this module's globals
    const Graph graph = capture(
        work.stream, [&] { REQUIRE_OK(launch(work.kernel("advance_counter"), work.stream, {})); });
    Buffer step;
    Buffer counter;
    REQUIRE_OK(gpumem_module_get_global(work.module, "step", GPUMEM_ACCESS_READ, step.out()));
    REQUIRE_OK(
        gpumem_module_get_global(work.module, "counter", GPUMEM_ACCESS_READ_WRITE, counter.out()));
    const std::uint32_t amount = 5;
    brake.slow_down(work.other);
    REQUIRE_OK(gpumem_buffer_fill_async(step, 0, 4, &amount, 4, work.other));
    replay(graph, work.stream);
    CHECK(runs(counter) == Words{5});
}

TEST_CASE("a graph's memory and code outlive their handles, pressure and trims") {
    Studio work(256 * MiB);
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
    const Studio work;
    const Buffer buffer = work.filled(1);
    Graph graph = work.incrementing(buffer);
    CHECK_ERROR(gpumem_buffer_resize(buffer, 8 * MiB, nullptr), wrong_time, "graph");
    replay(graph);
    CHECK_OK(graph.free());
    CHECK_OK(gpumem_buffer_resize(buffer, 8 * MiB, nullptr));
    CHECK(runs(make_slice(buffer, 0, Workspace::default_size)) == Words{2});
}

TEST_CASE("adopted memory is released only after the graph that uses it") {
    const Studio work;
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
    const Studio work;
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

TEST_CASE("bytes that come from outside a capture survive their buffer's free inside it") {
    const Studio work;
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
    const Studio work;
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
    const Studio work;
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

TEST_CASE("buffers of every kind can be allocated and zeroed in a capture") {
    const Studio work;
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
    for (const Buffer &buffer : buffers) {
        CHECK(runs(buffer) == Words{1});
    }
}

TEST_CASE("a replay waits for the last user of memory that its capture allocated") {
    const Studio work;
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

TEST_CASE("a graph's free waits for its replays, and after an asynchronous one they still run") {
    const Studio work;
    const Buffer result = work.filled(0);
    Graph graph = work.incrementing(result);
    work.slow_down(work.other);
    replay(graph, work.other);
    CHECK_OK(graph.free());
    CHECK_OK(gpumem_buffer_wait(result, 0));

    Buffer input = work.temporary();
    set_all(input, 5);
    graph = capture(work.stream, [&] { work.copy_words(work.stream, result, input); });
    CHECK_OK(input.free());
    Gate gate(work, work.other);
    replay(graph, work.other);
    CHECK_OK(gpumem_graph_free_async(graph.release()));
    const Buffer next = work.temporary();
    work.set_words(work.stream, next, 6);
    CHECK(gate.held());
    gate.open();
    finish(work.stream);
    CHECK(runs(result) == Words{5});
}

TEST_CASE("what a capture cannot hold is refused, and leaves it intact") {
    const Studio work;
    const Buffer buffer = work.filled(0);
    const Buffer spare = work.filled(0);
    const Buffer managed = work.filled(0, GPUMEM_MEMORY_MANAGED);
    const Event event = make_event(work.context);
    const Graph inner = work.incrementing(buffer);
    REQUIRE_OK(gpumem_event_record(event, work.other));
    CallbackLog log;
    const Graph graph = capture(work.stream, [&] {
        gpumem_stream_t stream = work.stream;
        work.increment_words(stream, buffer);
        CHECK_ERROR(gpumem_stream_begin_capture(stream), wrong_time, "captur");
        CHECK_ERROR(gpumem_stream_wait(stream, 0), wrong_time, "captur");
        CHECK_ERROR(gpumem_stream_wait(stream, GPUMEM_WAIT_FOREVER), wrong_time, "captur");
        CHECK_ERROR(gpumem_stream_wait_event(stream, event), wrong_time, "captur");
        CHECK_ERROR(gpumem_event_record(event, stream), wrong_time, "captur");
        CHECK_ERROR(gpumem_stream_add_callback(stream, CallbackLog::record, &log), wrong_time,
                    "captur");
        CHECK_ERROR(gpumem_buffer_resize(spare, 8 * MiB, stream), wrong_time, "captur");
        CHECK_ERROR(gpumem_buffer_prefetch(managed, 0, stream), wrong_time, "captur");
        CHECK_ERROR(gpumem_graph_launch(inner, stream), wrong_time, "captur");
        CHECK_STATUS(launch(work.kernel("set_words"), stream, {writes(buffer)}),
                     GPUMEM_ERROR_SIZE_MISMATCH);
        CHECK_STATUS(gpumem_buffer_write_async(buffer, 4 * KiB, "a", 1, stream),
                     GPUMEM_ERROR_OUT_OF_RANGE);
        CHECK_STATUS(gpumem_buffer_alloc(work.context, 1024 * GiB, nullptr, Buffer().out()),
                     GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
        work.increment_words(stream, buffer);
    });
    replay(graph, work.stream);
    CHECK(runs(buffer) == Words{2});
    CHECK(info_of(spare).size == Workspace::default_size);
    CHECK(log.so_far().empty());
}

TEST_CASE("default streams cannot be captured, and no capture cannot be ended") {
    const Studio work;
    Stream usual;
    Stream legacy;
    REQUIRE_OK(gpumem_context_get_default_stream(work.context, usual.out()));
    REQUIRE_OK(gpumem_stream_borrow(work.context, nullptr, legacy.out()));
    CHECK_ERROR(gpumem_stream_begin_capture(usual), wrong_time, "default");
    CHECK_ERROR(gpumem_stream_begin_capture(legacy), wrong_time, "legacy");
    CHECK_ERROR(gpumem_stream_begin_capture(nullptr), GPUMEM_ERROR_INVALID_HANDLE, "stream");
    CHECK_ERROR(gpumem_stream_end_capture(work.stream, Graph().out()), wrong_time, "captur");
    replay(capture(work.stream, [] {}));
}

TEST_CASE("other streams, blocking calls and trims work as usual during a capture") {
    const Studio work;
    const Buffer buffer = work.filled(0);
    work.slow_down(work.stream);
    work.set_words(work.stream, buffer, 1);
    const Graph graph = capture(work.stream, [&] {
        work.increment_words(work.stream, buffer);
        work.increment_words(work.other, buffer);
        CHECK(runs(buffer) == Words{2});
        std::thread([&] { set_all(buffer, 10); }).join();
        work.scribble();
        CHECK_OK(gpumem_context_status(work.context));
        CHECK_OK(gpumem_context_wait(work.context, GPUMEM_WAIT_FOREVER));
        CHECK_OK(gpumem_context_trim(work.context, 0));
    });
    replay(graph);
    CHECK(runs(buffer) == Words{11});
}

TEST_CASE("a capture can be begun, filled, ended and replayed on different threads") {
    const Studio work;
    const Buffer buffer = work.filled(0);
    Graph graph;
    std::thread([&] { CHECK_OK(gpumem_stream_begin_capture(work.stream)); }).join();
    work.increment_words(work.stream, buffer);
    std::thread([&] { CHECK_OK(gpumem_stream_end_capture(work.stream, graph.out())); }).join();
    std::thread([&] { CHECK_OK(gpumem_graph_launch(graph, work.stream)); }).join();
    std::thread([&] { CHECK_OK(graph.free()); }).join();
    CHECK(runs(buffer) == Words{1});
}

TEST_CASE("declared outside work is captured, ordered and kept alive like any other") {
    const Studio work;
    const PrimaryContext library;
    Buffer input = work.filled(0);
    const Buffer output = work.filled(0);
    const Graph graph = capture(work.stream, [&] {
        void *from = nullptr;
        void *to = nullptr;
        REQUIRE_OK(gpumem_buffer_begin_use(input, work.stream, GPUMEM_ACCESS_READ, &from));
        REQUIRE_OK(gpumem_buffer_begin_use(output, work.stream, GPUMEM_ACCESS_READ_WRITE, &to));
        REQUIRE_CUDA(cuda().cuMemcpyAsync(device_pointer(to), device_pointer(from),
                                          Workspace::default_size, raw_stream_of(work.stream)));
        REQUIRE_OK(gpumem_buffer_end_use(input, work.stream, GPUMEM_ACCESS_READ));
        REQUIRE_OK(gpumem_buffer_end_use(output, work.stream, GPUMEM_ACCESS_READ_WRITE));
    });
    work.slow_down(work.other);
    work.set_words(work.other, input, 3);
    replay(graph, work.stream);
    CHECK(runs(output) == Words{3});

    CHECK_OK(input.free());
    work.scribble();
    replay(graph, work.stream);
    CHECK(runs(output) == Words{3});
}

TEST_CASE("a capture that other code ruins gives no graph, and holds nothing afterwards") {
    const Studio work;
    const PrimaryContext library;
    const Buffer buffer = work.filled(0);
    REQUIRE_OK(gpumem_stream_begin_capture(work.stream));
    work.set_words(work.stream, work.temporary(), 1);
    CHECK(cuda().cuStreamQuery(raw_stream_of(work.stream)) ==
          CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    Graph graph;
    CHECK_ERROR(gpumem_stream_end_capture(work.stream, graph.out()), wrong_time, "captur");
    CHECK(static_cast<gpumem_graph_t>(graph) == nullptr);
    CHECK(stats_of(work.context).live_blocks == 1);
    work.increment_words(work.stream, buffer);
    CHECK(runs(buffer) == Words{1});
}

TEST_CASE("graphs are made, replayed and freed without ruining another library's capture") {
    const Studio work;
    const PrimaryContext library;
    const RawStream theirs = make_raw_stream();
    Stream borrowed;
    REQUIRE_OK(gpumem_stream_borrow(work.context, theirs.get(), borrowed.out()));
    const Buffer buffer = work.filled(0);

    REQUIRE_CUDA(cuda().cuStreamBeginCapture(theirs.get(), CU_STREAM_CAPTURE_MODE_GLOBAL));
    Graph graph = work.incrementing(buffer);
    CHECK_OK(gpumem_graph_launch(graph, work.other));
    CHECK_ERROR(gpumem_graph_launch(graph, borrowed), wrong_time, "captur");
    CHECK_ERROR(gpumem_stream_begin_capture(borrowed), wrong_time, "captur");
    CHECK_ERROR(gpumem_stream_end_capture(borrowed, Graph().out()), wrong_time, "captur");
    CHECK_OK(graph.free());
    CHECK(runs(buffer) == Words{1});
    CUgraph their_graph = nullptr;
    REQUIRE_CUDA(cuda().cuStreamEndCapture(theirs.get(), &their_graph));
    REQUIRE_CUDA(cuda().cuGraphDestroy(their_graph));
}

TEST_CASE("freeing a capturing stream drops the capture and what it held") {
    const Workspace work;
    const PrimaryContext library;
    const RawStream raw = make_raw_stream();
    const Buffer buffer = work.filled(0);
    for (const auto free : {gpumem_stream_free, gpumem_stream_free_async}) {
        for (const bool is_borrowed : {false, true}) {
            CAPTURE(free == gpumem_stream_free, is_borrowed);
            Stream stream = make_stream(work.context);
            if (is_borrowed) {
                REQUIRE_OK(gpumem_stream_borrow(work.context, raw.get(), stream.out()));
            }
            work.slow_down(stream);
            work.set_words(stream, buffer, 1);
            REQUIRE_OK(gpumem_stream_begin_capture(stream));
            work.increment_words(stream, buffer);
            work.set_words(stream, make_buffer(work.context, KiB, GPUMEM_MEMORY_DEVICE, stream), 1);
            CHECK_OK(free(stream.release()));
            CHECK(runs(buffer) == Words{1});
            CHECK(stats_of(work.context).live_blocks == 1);
            REQUIRE_CUDA(cuda().cuStreamSynchronize(raw.get()));
        }
    }
    CHECK(take_deferred_errors().empty());
}

TEST_CASE("a fault in a replay is reported by the free of the graph or of its buffer") {
    for (const bool graph_first : {true, false}) {
        isolated([&] {
            const Studio work;
            Buffer buffer = work.filled(0);
            Graph graph = capture(work.stream, [&] { work.fault(work.stream, buffer); });
            CHECK_OK(gpumem_context_wait(work.context, GPUMEM_WAIT_FOREVER));
            work.slow_down(work.other);
            gpumem_graph_launch(graph, work.other); // may already see the fault
            constexpr gpumem_status_t fault = GPUMEM_ERROR_DEVICE_FAULT;
            CHECK_ERROR(graph_first ? graph.free() : buffer.free(), fault, "illegal");
            CHECK_ERROR(graph_first ? buffer.free() : graph.free(), fault, "illegal");
            CHECK(stats_of(work.context).live_blocks == 0);
        });
    }
}

TEST_CASE("a graph can be the last handle, and nothing leaks however a capture ends") {
    NEEDS_SIMULATOR();
    isolated([] {
        for (const std::string failing :
             {"", "cuStreamEndCapture", "cuGraphInstantiateWithFlags"}) {
            CAPTURE(failing);
            Graph graph;
            {
                const Studio work;
                CHECK_OK(work.incrementing(work.filled(0)).free());
                CHECK_OK(gpumem_context_wait(work.context, GPUMEM_WAIT_FOREVER));
                CHECK(simulator().counts().graphs == 0);

                REQUIRE_OK(gpumem_stream_begin_capture(work.stream));
                REQUIRE_OK(gpumem_buffer_write_async(work.temporary(), 0, "a", 1, work.stream));
                work.increment_words(work.stream, work.filled(0, GPUMEM_MEMORY_MANAGED));
                if (failing.empty()) {
                    REQUIRE_OK(gpumem_stream_end_capture(work.stream, graph.out()));
                } else {
                    simulator().fail_call(failing.c_str(), 1, CUDA_ERROR_OUT_OF_MEMORY, 0);
                    CHECK(gpumem_stream_end_capture(work.stream, graph.out()) != GPUMEM_SUCCESS);
                    CHECK(simulator().counts().graphs == 0);
                }
            }
            if (failing.empty()) {
                replay(graph);
                CHECK_OK(graph.free());
            }
            CHECK(simulator().live_resources() == "");
        }
    });
}
