// Replaying a graph: what runs, in what order, and how it ends.
#include "api/graph_rig.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"

namespace gpumem::testing::graphs {

TEST_CASE("captured work does not run, and every replay runs all of it") {
    const GraphRig work;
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
    const GraphRig work;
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
    const GraphRig work;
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
    const GraphRig work;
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

TEST_CASE("a replay that reads one slice of a buffer and writes the next is ordered on both") {
    const GraphRig work;
    constexpr std::size_t half = Workspace::default_size;
    for (const std::size_t input_offset : {std::size_t{0}, half}) {
        CAPTURE(input_offset);
        const Buffer whole = work.filled(1, GPUMEM_MEMORY_DEVICE, 2 * half);
        const Buffer input = make_slice(whole, input_offset, half);
        const Buffer output = make_slice(whole, half - input_offset, half);
        const Buffer seen = work.filled(0);
        const Graph graph =
            capture(work.stream, [&] { work.copy_words(work.stream, output, input); });
        work.slow_down(work.stream);
        replay(graph, work.stream);
        work.set_words(work.other, input, 2);
        finish(work.other);
        CHECK(runs(output) == Words{1});

        work.slow_down(work.stream);
        replay(graph, work.stream);
        work.copy_words(work.other, seen, output);
        CHECK(runs(seen) == Words{2});
    }
}

TEST_CASE("a replay is ordered with a module's global, even one that is asked for later") {
    const GraphRig work;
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

TEST_CASE("a graph's free waits for its replays, and after an asynchronous one they still run") {
    const GraphRig work;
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

TEST_CASE("a fault in a replay is reported by the free of the graph or of its buffer") {
    for (const bool graph_first : {true, false}) {
        isolated([&] {
            const GraphRig work;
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
                const GraphRig work;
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

} // namespace gpumem::testing::graphs
