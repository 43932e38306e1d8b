// What a capture takes and refuses, and how it gets on with threads and other code.
#include "api/graph_rig.h"
#include "support/callback_log.h"
#include "support/raw_driver.h"

#include <thread>

namespace gpumem::testing::graphs {

TEST_CASE("what a capture cannot hold is refused, and leaves it intact") {
    const GraphRig work;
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
    const GraphRig work;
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
    const GraphRig work;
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
    const GraphRig work;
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
    const GraphRig work;
    const PrimaryContext library;
    Buffer input = work.filled(0);
    const Buffer output = work.filled(0);
    const Graph graph = capture(work.stream, [&] {
        void *from = nullptr;
        void *to = nullptr;
        REQUIRE_OK(gpumem_buffer_begin_use(input, GPUMEM_ACCESS_READ, work.stream, &from));
        REQUIRE_OK(gpumem_buffer_begin_use(output, GPUMEM_ACCESS_READ_WRITE, work.stream, &to));
        REQUIRE_CUDA(cuda().cuMemcpyAsync(device_pointer(to), device_pointer(from),
                                          Workspace::default_size, raw_stream_of(work.stream)));
        REQUIRE_OK(gpumem_buffer_end_use(input, GPUMEM_ACCESS_READ, work.stream));
        REQUIRE_OK(gpumem_buffer_end_use(output, GPUMEM_ACCESS_READ_WRITE, work.stream));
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
    const GraphRig work;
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
    const GraphRig work;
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

} // namespace gpumem::testing::graphs
