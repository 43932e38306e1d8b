// A driver that fails for several calls in a row, and then recovers. The failure sweep tries every
// start of an outage that lasts one call.
#include "support/callback_log.h"
#include "support/catch.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"
#include "support/workspace.h"

namespace gpumem::testing::outages {

// Every call of these entry points fails while it lives.
class Outage {
public:
    explicit Outage(std::vector<const char *> names) : names_(std::move(names)) { plan(1); }
    Outage(const Outage &) = delete;
    Outage &operator=(const Outage &) = delete;
    ~Outage() { plan(0); }

private:
    void plan(std::uint64_t nth) const {
        for (const char *name : names_) {
            simulator().fail_call(name, nth, CUDA_ERROR_UNKNOWN, 1);
        }
    }

    std::vector<const char *> names_;
};

// Work can still be queued, but nothing can tell its end.
Outage no_answers() {
    return Outage({"cuEventRecord", "cuCtxRecordEvent", "cuStreamSynchronize", "cuStreamQuery"});
}

TEST_CASE("work that got no event is not done, even once its stream is gone") {
    NEEDS_SIMULATOR();
    for (const bool frees_stream : {false, true}) {
        CAPTURE(frees_stream);
        isolated({"GPUMEM_SIM_SEED=0"}, [frees_stream] {
            const Workspace work;
            Stream stream = make_stream(work.context);
            const Buffer source = work.filled(2);
            const Buffer pinned = work.filled(1, GPUMEM_MEMORY_PINNED);
            const auto *word = static_cast<const std::uint32_t *>(address_of(pinned));
            {
                const Outage outage = no_answers();
                CHECK_OK(gpumem_buffer_copy_async(pinned, source, stream));
                if (frees_stream) {
                    CHECK_OK(gpumem_stream_free_async(stream.release()));
                }
                CHECK_STATUS(gpumem_buffer_wait(pinned, 0), GPUMEM_ERROR_DRIVER);
                CHECK_STATUS(gpumem_buffer_wait(pinned, GPUMEM_WAIT_FOREVER), GPUMEM_ERROR_DRIVER);
                CHECK_STATUS(gpumem_context_wait(work.context, GPUMEM_WAIT_FOREVER),
                             GPUMEM_ERROR_DRIVER);
            }
            CHECK_OK(gpumem_buffer_wait(pinned, 60'000 * millisecond));
            CHECK(*word == 2);
        });
    }
}

TEST_CASE("adopted memory is not released while the end of its work is unknown") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_SEED=0"}, [] {
        const Workspace work;
        const Buffer source = work.filled(2);
        const Buffer owner = work.filled(1, GPUMEM_MEMORY_PINNED);
        auto *word = static_cast<std::uint32_t *>(address_of(owner));
        std::uint32_t seen = 0;
        CallbackLog releases([&] { seen = *word; });
        gpumem_buffer_t adopted = nullptr;
        REQUIRE_OK(gpumem_buffer_adopt(work.context, word, Workspace::default_size, nullptr,
                                       CallbackLog::record, &releases, &adopted));
        {
            const Outage outage = no_answers();
            CHECK_STATUS(gpumem_buffer_copy(adopted, source), GPUMEM_ERROR_DRIVER);
            CHECK_STATUS(gpumem_buffer_free(adopted), GPUMEM_ERROR_DRIVER);
            CHECK(releases.so_far().empty());
        }
        CHECK(releases.wait_for(1) == Statuses{GPUMEM_SUCCESS});
        CHECK(seen == 2);
    });
}

TEST_CASE("a context's wait covers a failed read into the caller's pinned memory") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_SEED=0"}, [] {
        const Workspace work;
        const Buffer source = work.filled(2);
        const Buffer owner = work.filled(1, GPUMEM_MEMORY_PINNED);
        auto *word = static_cast<std::uint32_t *>(address_of(owner));
        {
            const Outage outage = no_answers();
            CHECK_STATUS(gpumem_buffer_read(source, 0, word, sizeof *word), GPUMEM_ERROR_DRIVER);
        }
        CHECK_OK(gpumem_context_wait(work.context, GPUMEM_WAIT_FOREVER));
        CHECK(*word == 2);
    });
}

TEST_CASE("an event that came too late is not recorded into another library's capture") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_SEED=0"}, [] {
        const Workspace work;
        const PrimaryContext primary;
        const Stream stream = make_stream(work.context);
        CUstream raw = raw_stream_of(stream);
        const Buffer buffer = work.filled(1);
        {
            const Outage outage = no_answers();
            work.increment_words(stream, buffer);
        }
        REQUIRE_CUDA(cuda().cuStreamBeginCapture(raw, CU_STREAM_CAPTURE_MODE_RELAXED));
        CHECK_STATUS(gpumem_buffer_wait(buffer, GPUMEM_WAIT_FOREVER), GPUMEM_ERROR_INVALID_STATE);
        CUgraph graph = nullptr;
        REQUIRE_CUDA(cuda().cuStreamEndCapture(raw, &graph));
        REQUIRE_CUDA(cuda().cuGraphDestroy(graph));
        CHECK(runs(buffer) == Words{2});
    });
}

} // namespace gpumem::testing::outages
