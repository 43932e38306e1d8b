// A new stream can get an earlier one's address or arena, and must get none of its memory early.
#include "framework.h"
#include "stream_jobs.h"

#include <thread>

namespace gpumem::testing::successors {

void replace(RawStream &stream) {
    CUstream earlier = stream.get();
    stream.reset();
    stream = make_raw_stream();
    CHECK((stream.get() == earlier || !on_simulator()));
}

TEST_CASE("a private block does not pass to a new stream at its stream's address") {
    for (const std::size_t size : {KiB, Framework::large}) {
        for (const bool is_freed_first : {true, false}) {
            CAPTURE(size, is_freed_first);
            Framework framework;
            PrivatePool pool;
            REQUIRE_OK(gpumem_private_pool_create(framework.pool, pool.out()));
            const auto allocate = [&](std::size_t bytes) {
                Pointer pointer;
                REQUIRE_OK(
                    gpumem_private_pool_alloc(pool, bytes, framework.first.get(), pointer.out()));
                return pointer;
            };
            Pointer old = allocate(size);
            framework.use_late(framework.first.get(), old);
            if (is_freed_first) {
                CHECK_OK(old.free());
            }
            replace(framework.first);
            const Pointer other = allocate(KiB);
            CHECK_OK(old.free());

            const Pointer fresh = allocate(size);
            for (void *address : {static_cast<void *>(other), static_cast<void *>(fresh)}) {
                Framework::set(framework.first.get(), address, 3);
            }
            Framework::finish(framework.first.get());
            REQUIRE_CUDA(cuda().cuCtxSynchronize());
            CHECK(Framework::read(framework.first.get(), other) == Words{3});
            CHECK(Framework::read(framework.first.get(), fresh) == Words{3});
            CHECK(runs(framework.witness.words()) == Words{1});
        }
    }
}

TEST_CASE("a graph captured on an ended thread's own stream keeps its private memory") {
    const Framework framework;
    const PrivatePool pool = make_private_pool(framework.pool);
    CUgraph graph = nullptr;
    std::thread([&] {
        const PrimaryContext current;
        CUstream stream = CU_STREAM_PER_THREAD;
        REQUIRE_CUDA(cuda().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        Pointer temporary = make_private(pool, Framework::large, stream);
        Framework::set(stream, temporary, 1);
        CHECK_OK(temporary.free());
        REQUIRE_CUDA(cuda().cuStreamEndCapture(stream, &graph));
    }).join();
    // This thread gets the first one's stack, and with that the name of its stream.
    std::thread([&] { CHECK_OK(make_private(pool, KiB, CU_STREAM_PER_THREAD).free()); }).join();

    CHECK_OK(gpumem_context_trim(framework.pool, 0));
    CHECK(reserved_bytes_of(framework.pool) >= Framework::large);
    REQUIRE_CUDA(cuda().cuGraphDestroy(graph));
}

TEST_CASE("a stream that was only noted is not touched after its pointer's free") {
    for (const Owner owner : {Owner::pointer, Owner::device_ordered_pointer}) {
        CAPTURE(owner);
        Framework framework;
        const auto allocate = [&](CUstream stream) {
            return owner == Owner::pointer
                       ? make_pointer(framework.pool, Framework::large, stream)
                       : make_device_ordered(framework.pool, Framework::large, stream);
        };
        // This leaves an arena that has asked for memory, for the next stream to inherit.
        CHECK_OK(allocate(framework.first.get()).free());
        CHECK_OK(gpumem_context_forget_stream(framework.pool, framework.first.get()));
        framework.first.reset();

        Pointer noted = allocate(framework.third.get());
        CHECK_OK(gpumem_pointer_note_use(noted, framework.second.get()));
        framework.use_late(framework.second.get(), noted);
        CHECK_OK(noted.free());
        framework.second.reset();

        CHECK_OK(gpumem_context_trim(framework.pool, 0));
        CHECK(reserved_bytes_of(framework.pool) == 0);
        CHECK(runs(framework.witness.words()) == Words{1});
        CHECK_OK(framework.pool.free());
        CHECK(take_deferred_errors().empty());
    }
}

TEST_CASE("a note on a new stream at a noted stream's address is a note on the new one") {
    Framework framework;
    Pointer old = make_pointer(framework.pool, Framework::large, framework.first.get());
    CHECK_OK(gpumem_pointer_note_use(old, framework.second.get()));
    CHECK_OK(old.free());
    replace(framework.second);

    old = make_pointer(framework.pool, Framework::large, framework.first.get());
    Framework::finish(framework.first.get());
    CHECK_OK(gpumem_pointer_note_use(old, framework.second.get()));
    framework.use_late(framework.second.get(), old);
    CHECK_OK(old.free());
    framework.check_reuse(framework.first.get(), Framework::large);
}

TEST_CASE("a freed stream's buffer does not grow into the busy memory of a raw stream") {
    const Framework framework;
    Stream stream = make_stream(framework.pool);
    const Buffer buffer = make_buffer(framework.pool, KiB, GPUMEM_MEMORY_DEVICE, stream);
    CHECK_OK(stream.free());
    // The raw stream gets the freed one's arena, and the bytes behind the buffer.
    Pointer old = make_pointer(framework.pool, KiB, framework.first.get());
    framework.use_late(framework.first.get(), old);
    CHECK_OK(old.free());

    REQUIRE_OK(gpumem_buffer_resize(buffer, 2 * KiB, nullptr));
    const std::uint32_t word = 3;
    REQUIRE_OK(gpumem_buffer_fill(buffer, 0, 2 * KiB, &word, sizeof word));
    REQUIRE_CUDA(cuda().cuCtxSynchronize());
    CHECK(runs(buffer) == Words{3});
}

} // namespace gpumem::testing::successors
