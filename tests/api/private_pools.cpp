// Pointers for work whose end gpumem cannot see.
#include "framework.h"
#include "support/process.h"
#include "support/simulator.h"

#include <array>
#include <atomic>
#include <future>
#include <thread>

using namespace gpumem::testing;

TEST_CASE("private pointers are apart, usable and counted as requested") {
    const Framework framework;
    const PrivatePool pool = make_private_pool(framework.pool);
    CUstream stream = framework.first.get();
    std::vector<Pointer> pointers;
    std::uint64_t total = 0;
    for (const std::size_t size : {KiB + 1, KiB, 70'001UL, MiB + 3, 3 * MiB, 20 * MiB}) {
        pointers.push_back(make_private(pool, size, stream));
        Framework::set(stream, pointers.back(), pointers.size());
        total += size;
    }
    CHECK(stats_of(framework.pool).live_bytes == total);
    CHECK(snapshot_of(framework.pool).size() == pointers.size());
    for (std::uint32_t index = 0; index < pointers.size(); ++index) {
        CHECK(Framework::read(stream, pointers[index]) == Words{index + 1});
    }
    CHECK(make_private(pool, 0, stream) == nullptr);
    for (const std::size_t size : {Framework::limit, SIZE_MAX}) {
        CHECK_STATUS(gpumem_private_pool_alloc(pool, size, stream, Pointer().out()),
                     GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    }
    pointers.clear();
    CHECK(stats_of(framework.pool).live_bytes == 0);
}

TEST_CASE("threads that allocate and free in one private pool never hold the same block") {
    const Context context = make_context();
    const PrivatePool pool = make_private_pool(context);
    // Enough for the threads to meet inside a call, even if they take turns on one processor.
    constexpr std::size_t rounds = 10'000;
    constexpr std::size_t kept_every = 100;
    const auto keep_some = [&pool] {
        std::vector<Pointer> kept;
        for (std::size_t round = 0; round < rounds; ++round) {
            Pointer pointer;
            const std::size_t size = (round % 7 + 1) * KiB;
            if (gpumem_private_pool_alloc(pool, size, nullptr, pointer.out()) == GPUMEM_SUCCESS &&
                round % kept_every == 0) {
                kept.push_back(std::move(pointer));
            }
        }
        return kept;
    };
    auto there = std::async(std::launch::async, keep_some);
    const std::array held{keep_some(), there.get()};
    CHECK(held[0].size() + held[1].size() == 2 * rounds / kept_every);
    CHECK(snapshot_of(context).size() == 2 * rounds / kept_every);
}

TEST_CASE("a freed private block serves only its own pool and stream") {
    const Framework framework;
    const PrivatePool pool = make_private_pool(framework.pool);
    void *const address = make_private(pool, Framework::large, framework.first.get());

    CHECK_OK(gpumem_context_trim(framework.pool, 0));
    CHECK_STATUS(try_to_allocate(framework.pool, Framework::large),
                 GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    CHECK_STATUS(
        gpumem_private_pool_alloc(pool, Framework::large, framework.second.get(), Pointer().out()),
        GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    const Pointer half = make_private(pool, Framework::large / 2, framework.first.get());
    const Pointer other_half = make_private(pool, Framework::large / 2, framework.first.get());
    CHECK(half == address);
}

TEST_CASE("a private pool's first block costs only its size, if that is whole pages") {
    NEEDS_PAGES();
    for (const std::size_t size : {2 * MiB, 4 * MiB, 6 * MiB, 8 * MiB, 20 * MiB}) {
        CAPTURE(size);
        const Context context = make_context(3 * size);
        std::array<Pointer, 3> segments;
        for (Pointer &segment : segments) {
            PrivatePool pool = make_private_pool(context);
            segment = make_private(pool, size, nullptr);
            CHECK_OK(gpumem_private_pool_free_async(pool.release()));
        }
        CHECK(reserved_bytes_of(context) == 3 * size);
    }
}

TEST_CASE("the blocks after such a first one share the rest of 16 MiB, and then whole chunks") {
    NEEDS_PAGES();
    for (const std::size_t first : {2 * MiB, 4 * MiB, 6 * MiB}) {
        for (const std::size_t later : {512 * KiB, 2 * MiB}) {
            CAPTURE(first, later);
            const Context context = make_context(32 * MiB);
            const PrivatePool pool = make_private_pool(context);
            std::vector<Pointer> pointers;
            pointers.push_back(make_private(pool, first, nullptr));
            for (std::size_t total = first + later; total <= 32 * MiB; total += later) {
                pointers.push_back(make_private(pool, later, nullptr));
                if (total <= 16 * MiB || later >= MiB) {
                    CHECK(reserved_bytes_of(context) == (total <= 16 * MiB ? 16 * MiB : 32 * MiB));
                }
            }
        }
    }
}

TEST_CASE("a freed private pool's memory is reused after all the device's work") {
    for (const bool pool_goes_first : {true, false}) {
        const Framework framework;
        PrivatePool pool = make_private_pool(framework.pool);
        Pointer pointer = make_private(pool, Framework::large, framework.first.get());
        framework.use_late(framework.third.get(), pointer); // as a replay on any stream would
        if (!pool_goes_first) {
            CHECK_OK(pointer.free());
        }
        CHECK_OK(gpumem_private_pool_free_async(pool.release()));
        CHECK_OK(pointer.free());
        framework.check_reuse(framework.second.get(), Framework::large);
    }
}

TEST_CASE("a private pool waits for the work that its new memory inherits") {
    const Framework framework;
    Pointer old = make_pointer(framework.pool, Framework::large, framework.first.get());
    framework.use_late(framework.first.get(), old);
    CHECK_OK(old.free());

    const PrivatePool pool = make_private_pool(framework.pool);
    const Pointer fresh = make_private(pool, Framework::large, framework.second.get());
    Framework::set(framework.second.get(), fresh, 3);
    Framework::finish(framework.second.get());
    REQUIRE_CUDA(cuda().cuCtxSynchronize());
    CHECK(Framework::read(framework.second.get(), fresh) == Words{3});
}

TEST_CASE("a private block that another stream uses is not reused before that work has ended") {
    const Framework framework;
    const PrivatePool pool = make_private_pool(framework.pool);
    Pointer old = make_private(pool, KiB, framework.first.get());
    CHECK_OK(gpumem_pointer_note_use(old, framework.second.get()));
    framework.use_late(framework.second.get(), old);
    CHECK_OK(old.free());

    const Pointer fresh = make_private(pool, KiB, framework.first.get());
    Framework::set(framework.first.get(), fresh, 3);
    Framework::finish(framework.first.get());
    REQUIRE_CUDA(cuda().cuCtxSynchronize());
    CHECK(Framework::read(framework.first.get(), fresh) == Words{3});
    CHECK(runs(framework.witness.words()) == Words{1});
    // The freed block can keep the context alive past the stream's end.
    CHECK_OK(gpumem_context_forget_stream(framework.pool, framework.second.get()));
}

TEST_CASE("an announced capture can take the pool's idle memory, and survives its shortage") {
    const Framework framework;
    CUstream capturing = framework.first.get();
    CHECK_OK(make_pointer(framework.pool, Framework::large, nullptr).free());
    PrivatePool earlier = make_private_pool(framework.pool);
    CHECK_OK(make_private(earlier, KiB, capturing).free());
    CHECK_OK(gpumem_private_pool_free_async(earlier.release()));

    PrivatePool pool = make_private_pool(framework.pool);
    REQUIRE_OK(gpumem_context_begin_foreign_capture(framework.pool));
    REQUIRE_CUDA(cuda().cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    Pointer captured = make_private(pool, Framework::large, capturing);
    Framework::set(capturing, captured, 5);
    CHECK_STATUS(try_to_allocate(framework.pool, Framework::large),
                 GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    CHECK_OK(gpumem_context_trim(framework.pool, 0));
    end_foreign_capture(capturing);
    CHECK_OK(gpumem_context_end_foreign_capture(framework.pool));
    CHECK_ERROR(gpumem_context_end_foreign_capture(framework.pool), GPUMEM_ERROR_INVALID_STATE,
                "begin_foreign_capture");

    CHECK_OK(captured.free());
    CHECK_OK(pool.free());
    CHECK_OK(gpumem_context_trim(framework.pool, 0));
    CHECK(reserved_bytes_of(framework.pool) == 0);
}

TEST_CASE("while a capture is announced, no event goes on a framework's streams unasked") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Framework framework;
        CHECK_OK(make_pointer(framework.pool, Framework::large, framework.first.get()).free());
        Pointer noted = make_pointer(framework.pool, KiB, framework.first.get());
        CHECK_OK(gpumem_pointer_note_use(noted, framework.second.get()));

        REQUIRE_OK(gpumem_context_begin_foreign_capture(framework.pool));
        const std::uint64_t records = simulator().call_count("cuEventRecord");
        CHECK_OK(noted.free());
        CHECK_OK(gpumem_context_trim(framework.pool, 0));
        CHECK(simulator().call_count("cuEventRecord") == records);
        CHECK_OK(gpumem_context_end_foreign_capture(framework.pool));
        CHECK_OK(try_to_allocate(framework.pool, Framework::large));
    });
}

TEST_CASE(
    "a private pool's stream may be destroyed unannounced, and its pointers hold the context") {
    Framework framework;
    PrivatePool pool = make_private_pool(framework.pool);
    Pointer pointer = make_private(pool, KiB, framework.first.get());
    CHECK_OK(gpumem_pointer_note_use(pointer, framework.first.get()));
    Framework::set(framework.first.get(), pointer, 7);
    Framework::finish(framework.first.get());
    framework.first.reset();

    CHECK_OK(gpumem_context_trim(framework.pool, 0));
    CHECK_OK(framework.pool.free());
    CHECK_OK(pool.free());
    CHECK(Framework::read(framework.second.get(), pointer) == Words{7});
    CHECK_OK(pointer.free());
}

TEST_CASE(
    "a context that ends during another's capture keeps its private pools' memory till then") {
    Framework framework;
    PrivatePool pool = make_private_pool(framework.pool);
    Pointer pointer = make_private(pool, Framework::large, framework.first.get());
    framework.use_late(framework.third.get(), pointer);
    CHECK_OK(pointer.free());
    CHECK_OK(gpumem_private_pool_free_async(pool.release()));

    REQUIRE_OK(gpumem_context_begin_foreign_capture(framework.kernels.context));
    CHECK_OK(framework.pool.free());
    REQUIRE_CUDA(cuda().cuCtxSynchronize());
    CHECK_OK(gpumem_context_end_foreign_capture(framework.kernels.context));
    CHECK(runs(framework.witness.words()) == Words{1});
}

TEST_CASE("a private pool's free does not ruin a capture that another thread is beginning") {
    // Each open capture puts the release off, so memory may pile up, and allocations then fail.
    const Context context = make_context(256 * MiB);
    const Stream stream = make_stream(context);
    std::atomic<bool> has_ended{false};
    std::atomic<int> failures{0};
    std::thread capturer([&] {
        while (!has_ended) {
            gpumem_graph_t graph = nullptr;
            failures += int{gpumem_stream_begin_capture(stream) != GPUMEM_SUCCESS};
            failures += int{gpumem_stream_end_capture(stream, &graph) != GPUMEM_SUCCESS};
            gpumem_graph_free_async(graph);
        }
    });
    const int rounds = on_simulator() && !is_sanitized ? 50'000 : 500;
    for (int round = 0; round < rounds; ++round) {
        gpumem_private_pool_t pool = nullptr;
        void *address = nullptr;
        gpumem_private_pool_create(context, &pool);
        gpumem_private_pool_alloc(pool, KiB, nullptr, &address);
        gpumem_pointer_free_async(address);
        failures += int{gpumem_private_pool_free(pool) != GPUMEM_SUCCESS};
    }
    has_ended = true;
    capturer.join();
    CHECK(failures == 0);
}
