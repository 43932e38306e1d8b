// Work that is given a buffer belongs to it, even if the buffer has no bytes.
#include "support/callback_log.h"
#include "support/catch.h"
#include "support/process.h"
#include "support/simulator.h"
#include "support/workspace.h"

namespace gpumem::testing::empty_buffers {

// On a GPU the fault must still be to come at the free.
void queue_late_fault(const Workspace &work, gpumem_stream_t stream, gpumem_buffer_t buffer) {
    work.slow_down(stream, Workspace::long_delay);
    work.fault(stream, buffer);
}

void launch_on(const Workspace &work, gpumem_stream_t stream, gpumem_buffer_t buffer) {
    const std::uint64_t no_time = 0;
    REQUIRE_OK(launch(work.kernel("spin"), stream, {value(no_time), indirect(buffer)}));
}

TEST_CASE("the free of an empty buffer reports the fault of a kernel that was given it") {
    enum Way { device, pinned, managed, borrowed, slice, parent, graph, grown, shrunk, way_count };
    for (int way = 0; way < way_count; ++way) {
        CAPTURE(way);
        isolated({"GPUMEM_SIM_SEED=0"}, [way] {
            const Workspace work;
            const Stream stream = make_stream(work.context);
            Buffer whole = make_buffer(work.context, KiB);
            Buffer freed = way <= managed    ? make_buffer(work.context, 0, memory_kinds.at(way))
                           : way == borrowed ? borrow(work.context, nullptr, 0)
                           : way == slice    ? make_slice(whole, 16, 0)
                           : way == parent || way == shrunk ? std::move(whole)
                                                            : make_buffer(work.context, 0);
            if (way == parent) {
                Buffer part = make_slice(freed, 16, 0);
                queue_late_fault(work, stream, part);
                gpumem_buffer_free_async(part.release());
            } else if (way == graph) {
                Owned<gpumem_graph_t, gpumem_graph_free_async> replayed;
                REQUIRE_OK(gpumem_stream_begin_capture(stream));
                queue_late_fault(work, stream, freed);
                REQUIRE_OK(gpumem_stream_end_capture(stream, replayed.out()));
                REQUIRE_OK(gpumem_graph_launch(replayed, stream));
            } else {
                queue_late_fault(work, stream, freed);
            }
            if (way == grown || way == shrunk) {
                gpumem_buffer_resize(freed, way == grown ? KiB : 0,
                                     nullptr); // It may see the fault.
            }
            CHECK_STATUS(gpumem_buffer_free(freed.release()), GPUMEM_ERROR_DEVICE_FAULT);
        });
    }
}

TEST_CASE("an empty buffer orders no work, and a new one waits for none") {
    const Workspace work;
    const Stream held = make_stream(work.context);
    const Stream other = make_stream(work.context);
    Buffer shared = make_buffer(work.context, 0);
    Gate gate(work, held);
    launch_on(work, held, shared);
    launch_on(work, other, shared);
    CHECK_OK(gpumem_stream_wait(other, GPUMEM_WAIT_FOREVER));
    CHECK_STATUS(gpumem_buffer_wait(shared, 0), GPUMEM_ERROR_TIMEOUT);
    CHECK_OK(gpumem_buffer_free_async(shared.release()));
    CHECK_OK(gpumem_buffer_free(make_buffer(work.context, 0).release()));
    CHECK(gate.held());
}

TEST_CASE("empty adopted memory is released after the work that was given it") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    CallbackLog releases;
    gpumem_buffer_t adopted = nullptr;
    REQUIRE_OK(gpumem_buffer_adopt(work.context, nullptr, 0, nullptr, CallbackLog::record,
                                   &releases, &adopted));
    Gate gate(work, stream);
    launch_on(work, stream, adopted);
    REQUIRE_OK(gpumem_buffer_free_async(adopted));

    // Callbacks share a thread, so by now the release has been asked whether it is ready.
    CallbackLog later;
    REQUIRE_OK(gpumem_stream_add_callback(make_stream(work.context), CallbackLog::record, &later));
    CHECK((later.wait_for(1).size() == 1 && releases.so_far().empty()));
    gate.open();
    CHECK(releases.wait_for(1) == Statuses{GPUMEM_SUCCESS});
}

} // namespace gpumem::testing::empty_buffers
