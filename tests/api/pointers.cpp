// Memory by address, used by a framework whose streams and work gpumem cannot see.
#include "framework.h"
#include "support/process.h"
#include "support/simulator.h"

#include <thread>

using namespace gpumem::testing;

TEST_CASE("pointers are aligned, apart, counted and usable, on the legacy stream too") {
    const Framework framework;
    for (CUstream stream : {framework.first.get(), CUstream{}, CU_STREAM_LEGACY}) {
        std::vector<Pointer> pointers;
        std::uint64_t total = 0;
        for (const std::size_t size : {KiB + 1, KiB + 255, 70'001UL, 5 * MiB + 3, 20 * MiB}) {
            pointers.push_back(make_pointer(framework.pool, size, stream));
            CHECK(device_pointer(pointers.back()) % 256 == 0);
            Framework::set(stream, pointers.back(), pointers.size());
            total += size;
        }
        CHECK(stats_of(framework.pool).live_bytes == total);
        CHECK(snapshot_of(framework.pool).size() == pointers.size());
        for (std::uint32_t index = 0; index < pointers.size(); ++index) {
            CHECK(Framework::read(stream, pointers[index]) == Words{index + 1});
            CHECK_OK(pointers[index].free());
        }
        CHECK(stats_of(framework.pool).live_blocks == 0);
    }
}

TEST_CASE("a freed pointer is reused after its stream's work, on that stream or another") {
    for (const std::size_t size : {KiB, MiB, Framework::large}) {
        const Framework framework;
        for (CUstream earlier : {framework.first.get(), CUstream{}}) {
            for (CUstream later : {framework.first.get(), framework.second.get(), CUstream{}}) {
                CAPTURE(size, earlier, later);
                Pointer old = make_pointer(framework.pool, size, earlier);
                framework.use_late(earlier, old);
                CHECK_OK(old.free());
                framework.check_reuse(later, size);
            }
        }
    }
}

TEST_CASE("pointers are freed and reused with no wait on the host") {
    for (const bool is_noted : {false, true}) {
        for (const bool changes_stream : {false, true}) {
            CAPTURE(is_noted, changes_stream);
            const Framework framework;
            CUstream stream = framework.first.get();
            Stream busy;
            REQUIRE_OK(gpumem_stream_borrow(framework.kernels.context, stream, busy.out()));
            const Gate gate(framework.kernels, busy);
            Pointer old = make_pointer(framework.pool, Framework::large, stream);
            Framework::set(stream, old, 1);
            if (is_noted) {
                CHECK_OK(gpumem_pointer_note_use(old, framework.third.get()));
            }
            CHECK_OK(old.free());
            REQUIRE(gate.held());

            const Pointer fresh = make_pointer(framework.pool, Framework::large,
                                               changes_stream ? framework.second.get() : stream);
            CHECK_OK(gpumem_context_forget_stream(framework.pool, stream));
            REQUIRE(gate.held());
        }
    }
}

TEST_CASE("reuse waits for the work that a noted stream has at the time of the free") {
    for (const std::size_t size : {KiB, Framework::large}) {
        const Framework framework;
        for (CUstream later : {framework.first.get(), framework.third.get()}) {
            CAPTURE(size, later == framework.first.get());
            Pointer old = make_pointer(framework.pool, size, framework.first.get());
            Framework::finish(framework.first.get());
            for (CUstream visitor : {framework.first.get(), framework.second.get(), CUstream{},
                                     framework.second.get()}) {
                CHECK_OK(gpumem_pointer_note_use(old, visitor));
            }
            framework.use_late(framework.second.get(), old);
            CHECK_OK(old.free());
            framework.check_reuse(later, size);
        }
    }
}

TEST_CASE("a forgotten stream can be destroyed, and its work still protects its pointers") {
    for (const bool is_freed_first : {true, false}) {
        for (const bool is_only_noted : {true, false}) {
            CAPTURE(is_freed_first, is_only_noted);
            Framework framework;
            CUstream doomed = framework.first.get();
            Pointer old = make_pointer(framework.pool, Framework::large,
                                       is_only_noted ? framework.second.get() : doomed);
            if (is_only_noted) {
                CHECK_OK(gpumem_pointer_note_use(old, doomed));
            }
            framework.use_late(doomed, old);
            if (is_freed_first) {
                CHECK_OK(old.free());
            }
            CHECK_OK(gpumem_context_forget_stream(framework.pool, doomed));
            framework.first.reset();
            // The driver may give the new stream the old one's value.
            framework.first = make_raw_stream();
            CHECK_OK(old.free());

            framework.check_reuse(framework.first.get(), Framework::large);
            CHECK_OK(gpumem_context_trim(framework.pool, 0));
            CHECK(reserved_bytes_of(framework.pool) == 0);
            CHECK(take_deferred_errors().empty());
        }
    }
}

TEST_CASE("forgetting an unknown stream is no error, and a forgotten one can be used again") {
    const Framework framework;
    CUstream stream = framework.first.get();
    for (int round = 0; round < 2; ++round) {
        CHECK_OK(gpumem_context_forget_stream(framework.pool, stream));
        CHECK_OK(gpumem_context_forget_stream(framework.pool, stream));
        Pointer old = make_pointer(framework.pool, Framework::large, stream);
        framework.use_late(stream, old);
        CHECK_OK(old.free());
        framework.check_reuse(framework.second.get(), Framework::large);
    }
}

TEST_CASE("a trim waits for the work on a freed pointer") {
    const Framework framework;
    Pointer old = make_pointer(framework.pool, Framework::large, framework.first.get());
    framework.use_late(framework.first.get(), old);
    CHECK_OK(old.free());
    CHECK_OK(gpumem_context_trim(framework.pool, 0));
    CHECK(reserved_bytes_of(framework.pool) == 0);
    CHECK(runs(framework.witness.words()) == Words{1});
    Framework::finish(framework.first.get());
}

TEST_CASE("pointers and buffers share one limit, and each waits for the other's work") {
    const Framework framework;
    CUstream stream = framework.first.get();
    Pointer pointer = make_pointer(framework.pool, Framework::large, stream);
    CHECK_ERROR(try_to_allocate(framework.pool, Framework::large),
                GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "limit");
    framework.use_late(stream, pointer);
    CHECK_OK(pointer.free());

    Buffer buffer = make_buffer(framework.pool, Framework::large);
    Buffer start = make_slice(buffer, 0, KiB);
    const std::uint32_t word = 3;
    REQUIRE_OK(gpumem_buffer_fill(start, 0, KiB, &word, sizeof word));
    Framework::finish(stream);
    CHECK(runs(start) == Words{3});
    CHECK(runs(framework.witness.words()) == Words{1});

    void *refused = &pointer;
    CHECK_ERROR(gpumem_pointer_alloc(framework.pool, Framework::large, stream, &refused),
                GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "limit");
    CHECK(refused == nullptr);
    framework.kernels.slow_down(nullptr);
    framework.kernels.set_words(nullptr, start, 4);
    CHECK_OK(gpumem_buffer_free_async(start.release()));
    CHECK_OK(gpumem_buffer_free_async(buffer.release()));
    framework.check_reuse(stream, Framework::large);
}

TEST_CASE("only a live pointer can be freed or noted, and a refusal harms nothing") {
    const Framework framework;
    CUstream stream = framework.first.get();
    const Buffer buffer = make_buffer(framework.pool, noise(KiB));
    const Pointer live = make_pointer(framework.pool, 2 * KiB, stream);
    Framework::set(stream, live, 7);
    void *freed = make_pointer(framework.pool, KiB, stream);
    int on_the_host = 0;

    for (void *address :
         {freed, as_address(device_pointer(live) + 256), as_address(device_pointer(live) + 1),
          address_of(buffer), framework.witness.at(), static_cast<void *>(&on_the_host),
          as_address(UINT64_MAX)}) {
        CAPTURE(address);
        CHECK_ERROR(gpumem_pointer_note_use(address, stream), GPUMEM_ERROR_NOT_FOUND);
        const std::string message = gpumem_last_error_message();
        CHECK_STATUS(gpumem_pointer_free_async(address), GPUMEM_ERROR_NOT_FOUND);
        CHECK(gpumem_last_error_message() == message);
    }
    take_deferred_errors();
    CHECK_ERROR(gpumem_buffer_attach(live, 2 * KiB, Buffer().out()), GPUMEM_ERROR_NOT_FOUND);
    CHECK(stats_of(framework.pool).live_bytes == 3 * KiB);
    CHECK(Framework::read(stream, live) == Words{7});
    CHECK_BYTES(bytes_of(buffer), noise(KiB));
}

TEST_CASE("a size of zero gives NULL, and bad arguments give no pointer") {
    const Context context = make_context();
    int placeholder = 0;
    void *address = &placeholder;
    CHECK_OK(gpumem_pointer_alloc(context, 0, nullptr, &address));
    CHECK(address == nullptr);
    CHECK_OK(gpumem_pointer_free_async(nullptr));

    CHECK_ERROR(gpumem_pointer_alloc(context, 1, nullptr, nullptr), GPUMEM_ERROR_INVALID_ARGUMENT);
    CHECK_ERROR(gpumem_pointer_alloc(nullptr, 1, nullptr, &address), GPUMEM_ERROR_INVALID_HANDLE);
    CHECK_ERROR(gpumem_pointer_alloc(context, SIZE_MAX, nullptr, &address),
                GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    CHECK_ERROR(gpumem_pointer_alloc(context, 1, CU_STREAM_PER_THREAD, &address),
                GPUMEM_ERROR_UNSUPPORTED, "per-thread");
    CHECK_ERROR(gpumem_pointer_note_use(make_pointer(context, 1, nullptr), CU_STREAM_PER_THREAD),
                GPUMEM_ERROR_UNSUPPORTED, "per-thread");
    CHECK_ERROR(gpumem_context_forget_stream(nullptr, nullptr), GPUMEM_ERROR_INVALID_HANDLE);
    CHECK(stats_of(context).live_blocks == 0);
}

TEST_CASE("of two threads that free the same pointers, one succeeds for each") {
    const Context context = make_context();
    std::vector<void *> addresses(2000);
    for (void *&address : addresses) {
        address = make_pointer(context, 300, nullptr).release();
    }
    std::atomic<std::size_t> successes = 0;
    const auto free_all = [&] {
        for (void *address : addresses) {
            successes += gpumem_pointer_free_async(address) == GPUMEM_SUCCESS;
        }
    };
    std::thread other(free_all);
    free_all();
    other.join();
    take_deferred_errors();
    CHECK(successes == addresses.size());
    CHECK(stats_of(context).live_blocks == 0);
}

TEST_CASE("a pointer outlives its context's handle, and the last free keeps its work safe") {
    Framework framework;
    // The handle is gone before the stream could be forgotten, so this is one that never ends.
    Pointer pointer = make_pointer(framework.pool, Framework::large, nullptr);
    CHECK_OK(framework.pool.free());
    Framework::set(nullptr, pointer, 7);
    CHECK(Framework::read(nullptr, pointer) == Words{7});
    framework.use_late(nullptr, pointer);
    CHECK_OK(pointer.free());
    CHECK(runs(framework.witness.words()) == Words{1});
}

TEST_CASE("the last pointer's free gives an ended context's memory back") {
    NEEDS_SIMULATOR();
    isolated([] {
        Context context = make_context();
        Pointer pointer = make_pointer(context, 20 * MiB, nullptr);
        CHECK_OK(context.free());
        CHECK(simulator().counts().device_bytes >= 20 * MiB);
        CHECK_OK(pointer.free());
        // A background thread ends the context.
        for (int tries = 0; tries < 10'000 && !simulator().live_resources().empty(); ++tries) {
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
        CHECK(simulator().live_resources() == "");
    });
}

TEST_CASE("after a fault no pointer is given, and a free reports it and finishes") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Context context = make_context();
        void *address = make_pointer(context, KiB, nullptr).release();
        const Stream other = make_stream(context);
        void *noted = make_pointer(context, KiB, nullptr).release();
        REQUIRE_OK(gpumem_pointer_note_use(noted, raw_stream_of(other)));
        PrivatePool pool;
        void *private_block = nullptr;
        REQUIRE_OK(gpumem_private_pool_create(context, pool.out()));
        REQUIRE_OK(gpumem_private_pool_alloc(pool, KiB, nullptr, &private_block));
        REQUIRE(simulator().inject_fault(0, 0) == 0);
        CHECK_STATUS(gpumem_context_status(context), GPUMEM_ERROR_DEVICE_FAULT);
        CHECK_ERROR(gpumem_pointer_alloc(context, KiB, nullptr, Pointer().out()),
                    GPUMEM_ERROR_DEVICE_FAULT);
        for (void *pointer : {address, noted, private_block}) {
            CHECK_STATUS(gpumem_pointer_free_async(pointer), GPUMEM_ERROR_DEVICE_FAULT);
            CHECK_STATUS(gpumem_pointer_free_async(pointer), GPUMEM_ERROR_NOT_FOUND);
        }
        CHECK(stats_of(context).live_blocks == 0);
    });
}

TEST_CASE("a warm pool gives and takes pointers with no driver call") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Framework framework;
        const auto churn = [&] {
            std::vector<Pointer> pointers;
            for (CUstream stream : {framework.first.get(), CUstream{}}) {
                for (std::size_t size = 1; size <= 4 * MiB; size *= 4) {
                    pointers.push_back(make_pointer(framework.pool, size, stream));
                }
            }
        };
        churn();
        const std::uint64_t calls = simulator().call_count(nullptr);
        churn();
        churn();
        CHECK(simulator().call_count(nullptr) == calls);
    });
}

TEST_CASE("another library's capture survives pointers on its stream, even at the limit") {
    const Framework framework;
    CUstream capturing = framework.first.get();
    CUstream other = framework.second.get();
    Pointer before = make_pointer(framework.pool, Framework::large, capturing);
    framework.use_late(capturing, before);
    CHECK_OK(before.free());

    REQUIRE_CUDA(cuda().cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    const Pointer captured = make_pointer(framework.pool, KiB, capturing);
    Framework::set(capturing, captured, 5);
    CHECK_OK(make_pointer(framework.pool, KiB, capturing).free());
    Pointer noted = make_pointer(framework.pool, KiB, other);
    CHECK_OK(gpumem_pointer_note_use(noted, capturing));
    CHECK_OK(noted.free());
    for (CUstream stream : {capturing, other}) {
        CHECK_ERROR(gpumem_pointer_alloc(framework.pool, Framework::limit, stream, Pointer().out()),
                    GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    }
    std::thread([&] {
        CHECK_ERROR(try_to_allocate(framework.pool, Framework::limit),
                    GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    }).join();
    CHECK_OK(gpumem_context_trim(framework.pool, 0));
    end_foreign_capture(capturing);

    framework.check_reuse(other, Framework::large);
}

TEST_CASE("a capture is not made to depend on the work of memory that other streams freed") {
    const Framework framework;
    CUstream capturing = framework.first.get();
    Pointer before = make_pointer(framework.pool, Framework::large, framework.second.get());
    framework.use_late(framework.second.get(), before);
    CHECK_OK(before.free());

    REQUIRE_CUDA(cuda().cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    Pointer captured;
    CHECK_OK(gpumem_pointer_alloc(framework.pool, Framework::large, capturing, captured.out()));
    end_foreign_capture(capturing);

    Framework::set(capturing, captured, 3);
    Framework::finish(capturing);
    Framework::finish(framework.second.get());
    CHECK(Framework::read(capturing, captured) == Words{3});
}

// While a blocking stream is captured, any use of the legacy stream ruins the capture.
TEST_CASE("the capture of a blocking stream survives a search for the legacy stream's memory") {
    const Framework framework;
    CUstream capturing = nullptr;
    REQUIRE_CUDA(cuda().cuStreamCreate(&capturing, CU_STREAM_DEFAULT));
    const RawStream owner(capturing, cuda().cuStreamDestroy);
    const Pointer held = make_pointer(framework.pool, KiB, nullptr);
    CHECK_OK(make_pointer(framework.pool, Framework::large, nullptr).free());

    REQUIRE_CUDA(cuda().cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_ERROR(try_to_allocate(framework.pool, Framework::limit),
                GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    end_foreign_capture(capturing);
    CHECK_OK(try_to_allocate(framework.pool, Framework::large));
}

TEST_CASE("freeing a stream that gpumem made forgets it for the pointers of every context") {
    for (const bool is_the_pools : {true, false}) {
        CAPTURE(is_the_pools);
        const Framework framework;
        Stream made = make_stream(is_the_pools ? framework.pool : framework.kernels.context);
        auto *const raw = static_cast<CUstream>(raw_stream_of(made));
        Pointer old = make_pointer(framework.pool, Framework::large, raw);
        framework.use_late(raw, old);
        CHECK_OK(gpumem_stream_free_async(made.release()));
        CHECK_OK(old.free());
        framework.check_reuse(framework.first.get(), Framework::large);
    }
}

TEST_CASE("freeing a borrowed stream's handle leaves its pointers in that stream's order") {
    const Framework framework;
    CUstream stream = framework.first.get();
    Pointer old = make_pointer(framework.pool, Framework::large, stream);
    Stream borrowed;
    REQUIRE_OK(gpumem_stream_borrow(framework.pool, stream, borrowed.out()));
    CHECK_OK(borrowed.free());
    framework.use_late(stream, old);
    CHECK_OK(old.free());
    framework.check_reuse(framework.second.get(), Framework::large);
}
