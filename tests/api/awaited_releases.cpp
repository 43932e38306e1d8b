// A context's wait covers the release of its adopted and registered memory.
#include "support/callback_log.h"
#include "support/catch.h"
#include "support/process.h"
#include "support/simulator.h"
#include "support/workspace.h"

#include <atomic>
#include <thread>

namespace gpumem::testing::awaited_releases {

// Its release takes long enough that a wait which does not cover it returns first.
struct Foreign {
    Foreign(const Workspace &work, bool is_registered, std::function<void()> action = linger)
        : owner(work.filled(1)), releases(std::move(action)) {
        REQUIRE_OK((is_registered ? gpumem_buffer_register : gpumem_buffer_adopt)(
            work.context, is_registered ? words.data() : address_of(owner), Workspace::default_size,
            nullptr, CallbackLog::record, &releases, &buffer));
    }

    static void linger() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

    Words words = Words(MiB, 1);
    Buffer owner;
    CallbackLog releases;
    gpumem_buffer_t buffer = nullptr;
};

TEST_CASE("a context's wait, timed or not, and its free return after the release callback") {
    for (const bool is_registered : {false, true}) {
        for (const int way : {0, 1, 2}) {
            CAPTURE(is_registered, way);
            Workspace work;
            Foreign foreign(work, is_registered);
            REQUIRE_OK(gpumem_buffer_copy_async(work.filled(0), foreign.buffer, nullptr));
            work.increment_words(nullptr, foreign.buffer);
            REQUIRE_OK(gpumem_buffer_free_async(foreign.buffer));
            CHECK_OK(way == 2 ? gpumem_context_free(work.context.release())
                              : gpumem_context_wait(work.context, way == 0 ? GPUMEM_WAIT_FOREVER
                                                                           : 60'000 * millisecond));
            CHECK(foreign.releases.so_far() == Statuses{GPUMEM_SUCCESS});
            foreign.releases.wait_for(1);
        }
    }
}

TEST_CASE("a context's wait covers a release that a stream's callback sets off") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    Foreign foreign(work, true);
    CallbackLog completions([&] { gpumem_buffer_free_async(foreign.buffer); });
    work.slow_down(stream);
    REQUIRE_OK(gpumem_stream_add_callback(stream, CallbackLog::record, &completions));
    CHECK_OK(gpumem_context_wait(work.context, GPUMEM_WAIT_FOREVER));
    CHECK(foreign.releases.so_far().size() == 1);
    foreign.releases.wait_for(1);
}

TEST_CASE("a context's wait covers the releases after a fault too") {
    isolated([] {
        const Workspace work;
        Foreign foreign(work, true);
        work.fault(nullptr, foreign.buffer);
        gpumem_buffer_free_async(foreign.buffer);
        CHECK_STATUS(gpumem_context_wait(work.context, GPUMEM_WAIT_FOREVER),
                     GPUMEM_ERROR_DEVICE_FAULT);
        CHECK(foreign.releases.so_far() == Statuses{GPUMEM_ERROR_DEVICE_FAULT});
    });
}

TEST_CASE("a release callback that waits for its context does not wait for itself") {
    const Workspace work;
    for (const auto free_buffer : {gpumem_buffer_free, gpumem_buffer_free_async}) {
        std::atomic<gpumem_status_t> status{-1};
        Foreign foreign(work, true,
                        [&] { status = gpumem_context_wait(work.context, 5'000 * millisecond); });
        REQUIRE_OK(free_buffer(foreign.buffer));
        CHECK(foreign.releases.wait_for(1).size() == 1);
        CHECK_OK(status);
    }
}

} // namespace gpumem::testing::awaited_releases
