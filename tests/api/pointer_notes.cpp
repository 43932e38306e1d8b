// Pointers that are noted on a forgotten stream, or on a stream of another context or GPU.
#include "framework.h"
#include "support/process.h"
#include "support/simulator.h"

#include <thread>

using namespace gpumem::testing;

namespace {

// A framework whose memory is read by work that is queued in another context.
struct TwoContexts : Framework {
    explicit TwoContexts(std::int32_t device) : user(0, device) {
        REQUIRE_OK(gpumem_context_enable_peer(pool, device));
        REQUIRE_OK(gpumem_context_enable_peer(kernels.context, device));
        there([&] { theirs = make_raw_stream(); });
    }

    // Runs `body` with the other context's device current.
    template <typename Body>
    void there(Body &&body) const {
        REQUIRE_OK(gpumem_context_make_current(user.context));
        body();
        REQUIRE_OK(gpumem_context_make_current(kernels.context));
    }

    Pointer make_written(std::uint32_t flags) const {
        Pointer pointer = make_pointer(pool, large, nullptr, pointer_options(flags));
        set(nullptr, pointer, 1);
        finish(nullptr);
        return pointer;
    }

    void read_late(CUstream stream, void *address) const {
        Stream borrowed;
        REQUIRE_OK(gpumem_stream_borrow(user.context, stream, borrowed.out()));
        user.slow_down(borrowed);
        REQUIRE_OK(gpumem_stream_free_async(borrowed.release()));
        there([&] {
            REQUIRE_CUDA(cuda().cuMemcpyAsync(device_pointer(seen_at), device_pointer(address), KiB,
                                              stream));
        });
    }

    // Writes 3 to the only memory there is, and gives what the late read saw.
    Words seen_after_reuse(CUstream stream, std::uint32_t flags) const {
        const Pointer fresh = make_pointer(pool, large, nullptr, pointer_options(flags));
        set(nullptr, fresh, 3);
        finish(nullptr);
        there([&] { finish(stream); });
        return runs(seen);
    }

    Workspace user;
    RawStream theirs{nullptr, nullptr};
    Buffer seen = kernels.filled(0, GPUMEM_MEMORY_DEVICE, KiB);
    void *seen_at = address_of(seen);
};

void with_two_devices(const std::function<void()> &body) {
    isolated({"GPUMEM_SIM_DEVICES=2"}, [&] {
        body();
        CHECK(take_deferred_errors().empty());
    });
}

// One library notes its tensor on a stream. Another allocates there, and forgets the stream when
// its own block is gone.
void check_note_outlasts_forgetting(std::uint32_t flags, bool is_private, bool is_used_first) {
    const Framework framework;
    CUstream own = framework.first.get();
    CUstream noted = framework.second.get();
    const auto options = pointer_options(flags);
    PrivatePool pool;
    REQUIRE_OK(gpumem_private_pool_create(framework.pool, pool.out()));
    const auto make_tensor = [&] {
        Pointer tensor;
        REQUIRE_OK(is_private ? gpumem_private_pool_alloc_with_options(pool, KiB, own, &options,
                                                                       tensor.out())
                              : gpumem_pointer_alloc_with_options(framework.pool, KiB, own,
                                                                  &options, tensor.out()));
        return tensor;
    };
    Pointer old = make_tensor();
    CHECK_OK(gpumem_pointer_note_use(old, noted));
    if (is_used_first) {
        framework.use_late(noted, old);
    }
    CHECK_OK(make_pointer(framework.pool, KiB, noted, options).free());
    CHECK_OK(gpumem_context_forget_stream(framework.pool, noted));
    if (!is_used_first) {
        framework.use_late(noted, old);
    }
    CHECK_OK(old.free());

    const Pointer fresh = make_tensor();
    Framework::set(own, fresh, 3);
    Framework::finish(own);
    Framework::finish(noted);
    CHECK(Framework::read(own, fresh) == Words{3});
    CHECK(runs(framework.witness.words()) == Words{1});
    CHECK_OK(gpumem_context_forget_stream(framework.pool, own));
}

} // namespace

TEST_CASE("a device-ordered pointer waits for work queued on a noted stream after its forgetting") {
    for (const bool forgets_its_own_first : {false, true}) {
        const Framework framework;
        CUstream own = framework.first.get();
        CUstream noted = framework.second.get();
        const auto options = pointer_options(device_ordered);
        Pointer old = make_pointer(framework.pool, Framework::large, own, options);
        if (forgets_its_own_first) {
            CHECK_OK(gpumem_context_forget_stream(framework.pool, own));
        }
        CHECK_OK(gpumem_pointer_note_use(old, noted));
        CHECK_OK(gpumem_context_forget_stream(framework.pool, noted));
        framework.use_late(noted, old);
        CHECK_OK(old.free());

        const Pointer fresh = make_pointer(framework.pool, Framework::large, own, options);
        Framework::set(own, fresh, 3);
        Framework::finish(own);
        Framework::finish(noted);
        CHECK(Framework::read(own, fresh) == Words{3});
        CHECK(runs(framework.witness.words()) == Words{1});
    }
}

TEST_CASE("one library's forgetting of a stream keeps the notes of another library's pointers") {
    on_old_and_new_drivers([] {
        for (const std::uint32_t flags : {0U, device_ordered}) {
            for (const bool is_private : {false, true}) {
                for (const bool is_used_first : {true, false}) {
                    if (flags != device_ordered && !is_used_first) {
                        continue; // Plain pointers may not be used on a forgotten stream.
                    }
                    CAPTURE(flags, is_private, is_used_first);
                    check_note_outlasts_forgetting(flags, is_private, is_used_first);
                }
            }
        }
    });
}

TEST_CASE("a note in the pointer's own context is a plain note, and bad arguments are refused") {
    const Framework framework;
    Pointer old = make_pointer(framework.pool, Framework::large, framework.first.get());
    CHECK_OK(gpumem_pointer_note_use_in(old, framework.pool, framework.second.get()));
    CHECK_OK(gpumem_pointer_note_use_in(nullptr, framework.pool, nullptr));
    CHECK_ERROR(gpumem_pointer_note_use_in(old, nullptr, nullptr), GPUMEM_ERROR_INVALID_HANDLE);
    CHECK_ERROR(gpumem_pointer_note_use_in(framework.witness.at(), framework.pool, nullptr),
                GPUMEM_ERROR_NOT_FOUND);
    framework.use_late(framework.second.get(), old);
    CHECK_OK(old.free());
    CHECK(stats_of(framework.pool).live_blocks == 0);
    framework.check_reuse(framework.first.get(), Framework::large);
}

TEST_CASE(
    "a noted pointer that is freed during a capture serves a shortage or a trim right after") {
    for (const std::uint32_t flags : {0U, device_ordered}) {
        for (const bool is_announced : {true, false}) {
            if (flags == device_ordered && !is_announced) {
                continue;
            }
            for (const bool trims : {false, true}) {
                CAPTURE(flags, is_announced, trims);
                const Framework framework;
                CUstream own = framework.first.get();
                CUstream noted = framework.second.get();
                Pointer old =
                    make_pointer(framework.pool, Framework::large, own, pointer_options(flags));
                CHECK_OK(gpumem_pointer_note_use(old, noted));
                framework.use_late(noted, old);
                if (is_announced) {
                    CHECK_OK(gpumem_context_begin_foreign_capture(framework.pool));
                }
                REQUIRE_CUDA(cuda().cuStreamBeginCapture(noted, CU_STREAM_CAPTURE_MODE_GLOBAL));
                CHECK_OK(old.free());
                CHECK_ERROR(try_to_allocate(framework.pool, Framework::large),
                            GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
                // By now the background thread looks at the free only seldom.
                std::this_thread::sleep_for(std::chrono::milliseconds(10));
                end_foreign_capture(noted);
                if (is_announced) {
                    CHECK_OK(gpumem_context_end_foreign_capture(framework.pool));
                }
                if (trims) {
                    CHECK_OK(gpumem_context_trim(framework.pool, 0));
                    CHECK(reserved_bytes_of(framework.pool) == 0);
                }
                framework.check_reuse(own, Framework::large);
            }
        }
    }
}

TEST_CASE("a shortage waits for a private pool's freed pointer that a noted stream still uses") {
    for (const bool is_pool_freed : {false, true}) {
        CAPTURE(is_pool_freed);
        const Framework framework;
        CUstream own = framework.first.get();
        PrivatePool pool = make_private_pool(framework.pool);
        Pointer old = make_private(pool, Framework::large, own);
        CHECK_OK(gpumem_pointer_note_use(old, framework.second.get()));
        framework.use_late(framework.second.get(), old);
        CHECK_OK(old.free());
        if (is_pool_freed) {
            CHECK_OK(gpumem_private_pool_free_async(pool.release()));
        }

        const Pointer fresh = is_pool_freed ? make_pointer(framework.pool, Framework::large, own)
                                            : make_private(pool, Framework::large, own);
        Framework::set(own, fresh, 3);
        Framework::finish(own);
        Framework::finish(framework.second.get());
        CHECK(Framework::read(own, fresh) == Words{3});
        CHECK(runs(framework.witness.words()) == Words{1});
        CHECK(stats_of(framework.pool).failed_allocations == 0);
    }
}

TEST_CASE("reuse waits for a noted stream of another context on the same device") {
    const TwoContexts two(0);
    Pointer old = two.make_written(0);
    CHECK_OK(gpumem_pointer_note_use_in(old, two.user.context, two.theirs.get()));
    two.read_late(two.theirs.get(), old);
    CHECK_OK(old.free());
    CHECK(two.seen_after_reuse(two.theirs.get(), 0) == Words{1});
}

TEST_CASE("reuse waits for a noted stream of another GPU, be it the default one or forgotten") {
    NEEDS_SIMULATOR();
    with_two_devices([] {
        const TwoContexts two(1);
        for (const std::uint32_t flags : {0U, device_ordered}) {
            for (CUstream stream : {CUstream{}, two.theirs.get()}) {
                for (const bool is_forgotten : {false, true}) {
                    CAPTURE(flags, stream, is_forgotten);
                    const auto forget_if = [&](bool is_due) {
                        if (is_forgotten && is_due) {
                            CHECK_OK(gpumem_context_forget_stream(two.user.context, stream));
                        }
                    };
                    Pointer old = two.make_written(flags);
                    CHECK_OK(gpumem_pointer_note_use_in(old, two.user.context, stream));
                    forget_if(flags == device_ordered);
                    two.read_late(stream, old);
                    forget_if(flags != device_ordered);
                    const std::uint64_t waits = simulator().counts().host_waits;
                    CHECK_OK(old.free());
                    CHECK(simulator().counts().host_waits == waits);
                    CHECK(two.seen_after_reuse(stream, flags) == Words{1});
                }
            }
        }
    });
}

TEST_CASE("a note that names no context is for the default stream of the pointer's own GPU") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_DEVICES=2", "GPUMEM_SIM_SEED=0", "GPUMEM_DEBUG=0"}, [] {
        const TwoContexts two(1);
        Pointer old = two.make_written(device_ordered);
        two.there([&] { CHECK_OK(gpumem_pointer_note_use(old, nullptr)); });
        two.read_late(nullptr, old);
        CHECK_OK(old.free());
        CHECK(two.seen_after_reuse(nullptr, device_ordered) == Words{3});
    });
}

TEST_CASE("a stream of another GPU than the context's is refused") {
    NEEDS_SIMULATOR();
    with_two_devices([] {
        const TwoContexts two(1);
        const Pointer pointer = make_pointer(two.pool, KiB, two.first.get());
        CHECK_ERROR(gpumem_pointer_note_use_in(pointer, two.user.context, two.first.get()),
                    GPUMEM_ERROR_INVALID_ARGUMENT, "device 1");
        CHECK_ERROR(gpumem_pointer_note_use_in(pointer, two.pool, two.theirs.get()),
                    GPUMEM_ERROR_INVALID_ARGUMENT, "device 0");
    });
}

TEST_CASE("a noted pointer keeps the other context alive, and lets go of it after its free") {
    NEEDS_SIMULATOR();
    with_two_devices([] {
        const TwoContexts two(1);
        const std::uint64_t streams = simulator().counts(1).streams;
        Context brief = make_context(0, 1);
        Pointer old = two.make_written(device_ordered);
        CHECK_OK(gpumem_pointer_note_use_in(old, brief, nullptr));
        CHECK_OK(brief.free());
        CHECK(simulator().counts(1).streams > streams);
        two.read_late(nullptr, old);
        CHECK_OK(old.free());
        CHECK_OK(gpumem_context_trim(two.pool, 0));
        CHECK(reserved_bytes_of(two.pool) == 0);
        CHECK(runs(two.seen) == Words{1});
        // A background thread ends the context.
        for (int tries = 0; tries < 10'000 && simulator().counts(1).streams > streams; ++tries) {
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
        CHECK(simulator().counts(1).streams == streams);
    });
}

TEST_CASE("a capture on the other GPU survives the free, which goes on after it") {
    NEEDS_SIMULATOR();
    with_two_devices([] {
        const TwoContexts two(1);
        CUstream stream = two.theirs.get();
        for (const bool is_forgotten : {false, true}) {
            Pointer old = two.make_written(device_ordered);
            CHECK_OK(gpumem_pointer_note_use_in(old, two.user.context, stream));
            if (is_forgotten) {
                CHECK_OK(gpumem_context_forget_stream(two.user.context, stream));
            }
            two.read_late(stream, old);
            CHECK_OK(gpumem_context_begin_foreign_capture(two.user.context));
            two.there([&] {
                REQUIRE_CUDA(cuda().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
                CHECK_OK(old.free());
                CHECK_ERROR(try_to_allocate(two.pool, Framework::large),
                            GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
                end_foreign_capture(stream);
            });
            CHECK_OK(gpumem_context_end_foreign_capture(two.user.context));
            CHECK(two.seen_after_reuse(stream, device_ordered) == Words{1});
        }
    });
}

TEST_CASE("a fault on the other GPU gives the memory back, and spares the pointer's own") {
    NEEDS_SIMULATOR();
    for (const bool is_freed_first : {false, true}) {
        isolated({"GPUMEM_SIM_DEVICES=2"}, [&] {
            const TwoContexts two(1);
            Pointer old = two.make_written(device_ordered);
            CHECK_OK(gpumem_pointer_note_use_in(old, two.user.context, nullptr));
            two.read_late(nullptr, old);
            if (is_freed_first) {
                CHECK_OK(old.free());
            }
            REQUIRE(simulator().inject_fault(1, 0) == 0);
            CHECK_OK(old.free());
            const Pointer fresh = two.make_written(device_ordered);
            CHECK(Framework::read(nullptr, fresh) == Words{1});
            CHECK_OK(gpumem_context_status(two.pool));
        });
    }
}
