// Sharing a process with another CUDA library, and with other devices.
#include "support/catch.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"
#include "support/workspace.h"

#include <thread>

using namespace gpumem::testing;

namespace {

constexpr std::size_t memory_size = Workspace::default_size;

bool primary_context_is_active(int device) {
    unsigned flags = 0;
    int active = 0;
    REQUIRE_CUDA(cuda().cuDevicePrimaryCtxGetState(device, &flags, &active));
    return active != 0;
}

} // namespace

TEST_CASE("borrowed streams and events order work, and outlive their handles") {
    const PrimaryContext owner;
    const RawStream raw_stream = make_raw_stream();
    const RawEvent raw_event = make_raw_event();
    {
        const Workspace work;
        const Buffer buffer = work.filled(0);
        Stream stream;
        Stream legacy;
        Event event;
        REQUIRE_OK(gpumem_stream_borrow(work.context, raw_stream.get(), stream.out()));
        REQUIRE_OK(gpumem_stream_borrow(work.context, nullptr, legacy.out()));
        REQUIRE_OK(gpumem_event_borrow(work.context, raw_event.get(), event.out()));
        CHECK(raw_stream_of(stream) == raw_stream.get());
        auto info = sized<gpumem_event_info_t>();
        CHECK_OK(gpumem_event_get_info(event, &info));
        CHECK(info.raw == raw_event.get());

        work.slow_down(stream);
        work.set_words(stream, buffer, 1);
        work.increment_words(legacy, buffer);
        REQUIRE_OK(gpumem_event_record(event, legacy));
        REQUIRE_CUDA(cuda().cuEventSynchronize(raw_event.get()));
        CHECK(runs(buffer) == Words{2});
    }
    REQUIRE_CUDA(cuda().cuEventRecord(raw_event.get(), raw_stream.get()));
    REQUIRE_CUDA(cuda().cuEventSynchronize(raw_event.get()));
}

TEST_CASE("a borrowed stream may be destroyed as soon as its handle is freed") {
    const Workspace work;
    const PrimaryContext owner;
    RawStream raw_stream = make_raw_stream();
    Stream stream;
    REQUIRE_OK(gpumem_stream_borrow(work.context, raw_stream.get(), stream.out()));
    Buffer buffer = make_buffer(work.context, memory_size, GPUMEM_MEMORY_DEVICE, stream);
    work.slow_down(stream);
    work.set_words(stream, buffer, 1);
    CHECK_OK(gpumem_stream_free_async(stream.release()));
    raw_stream.reset();

    work.increment_words(nullptr, buffer);
    CHECK(runs(buffer) == Words{2});
    CHECK_OK(buffer.free());
    CHECK_OK(gpumem_context_wait(work.context, GPUMEM_WAIT_FOREVER));
    CHECK_OK(gpumem_context_trim(work.context, 0));
}

TEST_CASE("the per-thread default stream and another context's stream are refused") {
    const Context context = make_context();
    const auto check_is_refused = [&] {
        CHECK_ERROR(gpumem_stream_borrow(context, CU_STREAM_PER_THREAD, Stream().out()),
                    GPUMEM_ERROR_UNSUPPORTED, "per-thread");
    };
    check_is_refused();
    std::thread(check_is_refused).join();
    const OwnContext other = make_own_context();
    const RawStream stream = make_raw_stream();
    CHECK_ERROR(gpumem_stream_borrow(context, stream.get(), Stream().out()),
                GPUMEM_ERROR_INVALID_ARGUMENT, "context");
}

TEST_CASE("another library's capture survives allocations and frees on two threads") {
    const Workspace work(64 * MiB);
    const PrimaryContext owner;
    const RawMemory memory(memory_size, 0);
    const RawStream capturing = make_raw_stream();
    Stream borrowed;
    REQUIRE_OK(gpumem_stream_borrow(work.context, capturing.get(), borrowed.out()));
    const Buffer buffer = work.filled(0);
    const auto churn = [&](Statuses &statuses) {
        const char byte = 0;
        for (const std::size_t bytes : {KiB, 16 * MiB, KiB, 16 * MiB, 65 * MiB}) {
            Buffer block;
            statuses.push_back(gpumem_buffer_alloc(work.context, bytes, nullptr, block.out()));
            if (statuses.back() == GPUMEM_SUCCESS) {
                statuses.back() |= gpumem_buffer_fill_async(block, 0, KiB, &byte, 1, nullptr);
                statuses.back() |=
                    bytes == KiB ? block.free() : gpumem_buffer_free_async(block.release());
            }
        }
    };

    REQUIRE_CUDA(cuda().cuStreamBeginCapture(capturing.get(), CU_STREAM_CAPTURE_MODE_GLOBAL));
    REQUIRE_CUDA(cuda().cuMemsetD32Async(device_pointer(memory.at()), 1, 1, capturing.get()));
    Statuses here;
    Statuses there;
    std::thread other([&] { churn(there); });
    churn(here);
    other.join();
    CHECK_OK(gpumem_context_status(work.context));
    CHECK_ERROR(gpumem_buffer_write_async(buffer, 0, "a", 1, borrowed), GPUMEM_ERROR_INVALID_STATE,
                "captur");
    CHECK_ERROR(gpumem_stream_wait(borrowed, 0), GPUMEM_ERROR_INVALID_STATE, "captur");

    CUgraph graph = nullptr;
    REQUIRE_CUDA(cuda().cuStreamEndCapture(capturing.get(), &graph));
    REQUIRE_CUDA(cuda().cuGraphDestroy(graph));
    CHECK(here == Statuses{0, 0, 0, 0, GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY});
    CHECK(there == here);
    CHECK_OK(gpumem_buffer_write_async(buffer, 0, "a", 1, borrowed));
}

TEST_CASE("a runtime library carries on after gpumem's context is freed, whichever started first") {
    isolated([] {
        for (const bool gpumem_first : {true, false}) {
            CAPTURE(gpumem_first);
            CHECK(!primary_context_is_active(0));
            Context context = gpumem_first ? make_context() : Context();
            const PrimaryContext runtime;
            const RawMemory memory(memory_size, 7);
            if (!gpumem_first) {
                context = make_context();
            }
            CHECK_BYTES(bytes_of(make_buffer(context, noise(100))), noise(100));
            CHECK_OK(context.free());
            CHECK(runs(memory.words()) == Words{7});
        }
    });
}

TEST_CASE("a primary context that another library reset is lost, and the other's data is safe") {
    isolated([] {
        Workspace work;
        Stream stream = make_stream(work.context);
        std::array<Buffer, 3> old;
        for (const std::uint32_t kind : memory_kinds) {
            old.at(kind) = work.filled(1, kind);
        }
        REQUIRE_CUDA(cuda().cuDevicePrimaryCtxReset(0));
        const PrimaryContext other;
        const RawMemory device(memory_size, 7);
        const RawMemory pinned(memory_size, 7, GPUMEM_MEMORY_PINNED);
        const RawMemory managed(memory_size, 7, GPUMEM_MEMORY_MANAGED);

        constexpr gpumem_status_t lost = GPUMEM_ERROR_CONTEXT_LOST;
        for (Buffer &buffer : old) {
            CHECK_ERROR(gpumem_buffer_write(buffer, 0, "abcd", 4), lost, "reset");
            CHECK_STATUS(launch(work.kernel("nothing"), stream, {indirect(buffer)}), lost);
            CHECK_STATUS(buffer.free(), lost);
        }
        CHECK_STATUS(gpumem_context_status(work.context), lost);
        CHECK_STATUS(stream.free(), lost);
        work.kernels.clear();
        CHECK_STATUS(work.module.free(), lost);
        CHECK_STATUS(work.context.free(), lost);
        for (const RawMemory *memory : {&device, &pinned, &managed}) {
            CHECK(runs(memory->words()) == Words{7});
        }
    });
}

// Addresses of mapped pages stay reserved through a reset, so only a slab's can be given again.
TEST_CASE("after a reset, an old buffer spares another library's memory at its very address") {
    isolated({"GPUMEM_POOL=slabs"}, [] {
        Context context = make_context();
        Buffer old = make_buffer(context, Bytes(memory_size, 1));
        void *const old_address = address_of(old);
        const std::size_t slab_size = stats_of(context).reserved_bytes;
        REQUIRE_CUDA(cuda().cuDevicePrimaryCtxReset(0));
        const PrimaryContext other;
        const RawMemory memory(slab_size, 7);
        if (on_simulator()) { // A GPU's driver may choose another address.
            REQUIRE(device_pointer(old_address) - device_pointer(memory.at()) < slab_size);
        }

        constexpr gpumem_status_t lost = GPUMEM_ERROR_CONTEXT_LOST;
        const char byte = 2;
        CHECK_ERROR(gpumem_buffer_fill_async(old, 0, memory_size, &byte, 1, nullptr), lost,
                    "reset");
        CHECK_STATUS(gpumem_buffer_write(old, 0, &byte, 1), lost);
        CHECK_STATUS(old.free(), lost);
        CHECK_STATUS(gpumem_context_trim(context, 0), lost);
        CHECK_STATUS(context.free(), lost);
        CHECK(runs(memory.words()) == Words{7});
    });
}

TEST_CASE("work on device 1 never gives device 0 a context, even when new threads free it") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_DEVICES=2"}, [] {
        CHECK(device_info(0).total_bytes > 0);
        Workspace work(0, 1);
        Stream stream = make_stream(work.context);
        for (const std::uint32_t kind : memory_kinds) {
            Buffer buffer = work.filled(1, kind);
            work.increment_words(stream, buffer);
            CHECK(info_of(buffer).device == 1);
            CHECK(runs(buffer) == Words{2});
            std::thread([&] { CHECK_OK(buffer.free()); }).join();
        }
        std::thread([&] { CHECK_OK(stream.free()); }).join();
        std::thread([&] { const Workspace dropped = std::move(work); }).join();
        CHECK(simulator().counts(0).contexts_made == 0);
        CHECK(simulator().counts(1).contexts_made == 1);
    });
}

TEST_CASE("a buffer is refused on another device's stream, and a fault stays on its device") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_DEVICES=2"}, [] {
        const Workspace zero(0, 0);
        const Workspace one(0, 1);
        const Stream stream = make_stream(one.context);
        const Buffer buffer = zero.filled(7);
        constexpr gpumem_status_t invalid = GPUMEM_ERROR_INVALID_ARGUMENT;
        CHECK_ERROR(gpumem_buffer_write_async(buffer, 0, "a", 1, stream), invalid, "device");
        CHECK_ERROR(launch(one.kernel("nothing"), stream, {indirect(buffer)}), invalid, "device");
        CHECK_ERROR(launch(zero.kernel("nothing"), stream, {}), invalid, "device");
        CHECK_ERROR(
            gpumem_buffer_borrow(one.context, address_of(buffer), 4, nullptr, Buffer().out()),
            invalid, "device");

        REQUIRE(simulator().inject_fault(1, 0) == 0);
        CHECK_STATUS(gpumem_context_status(one.context), GPUMEM_ERROR_DEVICE_FAULT);
        CHECK_OK(gpumem_context_status(zero.context));
        CHECK(runs(buffer) == Words{7});
    });
}
