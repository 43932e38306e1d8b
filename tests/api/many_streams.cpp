// Programs that have, or have had, many streams.
#include "support/catch.h"
#include "support/process.h"
#include "support/simulator.h"
#include "support/workspace.h"

#include <atomic>
#include <thread>

using namespace gpumem::testing;

TEST_CASE("a new stream asks about few of the freed streams that still have work") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_SEED=0"}, [] {
        const Workspace work;
        std::vector<Stream> streams;
        std::vector<Buffer> buffers;
        for (std::uint32_t index = 0; index < 200; ++index) {
            streams.push_back(make_stream(work.context));
            buffers.push_back(work.filled(0));
        }
        for (std::uint32_t index = 0; index < streams.size(); ++index) {
            work.set_words(streams[index], buffers[index], index);
            REQUIRE_OK(gpumem_stream_free_async(streams[index].release()));
        }

        const std::uint64_t queries = simulator().call_count("cuEventQuery");
        const Stream next = make_stream(work.context);
        CHECK(simulator().call_count("cuEventQuery") - queries <= 4);

        REQUIRE_OK(gpumem_context_wait(work.context, GPUMEM_WAIT_FOREVER));
        for (const Buffer &buffer : buffers) {
            CHECK_OK(gpumem_buffer_wait(buffer, 0));
        }
    });
}

TEST_CASE("a context's wait includes the callback of a freed stream whose work has ended") {
    struct Progress {
        std::atomic<bool> has_started{false};
        std::atomic<bool> may_end{false};
    } progress;
    const auto linger = [](void *data, gpumem_status_t) {
        static_cast<Progress *>(data)->has_started = true;
        while (!static_cast<Progress *>(data)->may_end) {
            std::this_thread::yield();
        }
    };
    const Context context = make_context();
    Stream stream = make_stream(context);
    REQUIRE_OK(gpumem_stream_add_callback(stream, linger, &progress));
    CHECK_OK(gpumem_stream_free_async(stream.release()));
    while (!progress.has_started) {
        std::this_thread::yield();
    }
    const Stream next = make_stream(context);
    CHECK_OK(gpumem_stream_wait(next, 0));
    CHECK_STATUS(gpumem_context_wait(context, 0), GPUMEM_ERROR_TIMEOUT);
    progress.may_end = true;
    CHECK_OK(gpumem_context_wait(context, GPUMEM_WAIT_FOREVER));
}

TEST_CASE("one stream follows the work of a hundred others") {
    const Workspace work;
    const Stream collector = make_stream(work.context);
    std::vector<Stream> streams;
    std::vector<Buffer> buffers;
    for (std::uint32_t index = 0; index < 100; ++index) {
        streams.push_back(make_stream(work.context));
        buffers.push_back(work.filled(0));
    }
    for (std::uint32_t index = 0; index < streams.size(); ++index) {
        work.set_words(streams[index], buffers[index], index);
        work.increment_words(collector, buffers[index]);
    }
    for (std::uint32_t index = 0; index < streams.size(); ++index) {
        CHECK(runs(buffers[index]) == Words{index + 1});
    }
}
