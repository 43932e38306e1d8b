// Pointers under the rules of PyTorch's allocator: GPUMEM_POINTER_DEVICE_ORDERED.
#include "framework.h"
#include "stream_jobs.h"

#include <thread>

namespace gpumem::testing::device_order {

// Leaves a freed block of the first stream that the second, unknown to gpumem, has yet to use.
void free_under_a_late_user(const Framework &framework, std::size_t size) {
    Pointer old = make_device_ordered(framework.pool, size, framework.first.get());
    Framework::set(framework.first.get(), old, 9);
    Framework::finish(framework.first.get());
    framework.use_late(framework.second.get(), old);
    CHECK_OK(old.free());
}

// Writes to new memory on a stream at once, and checks that no late work comes after that.
void check_reuse(const Framework &framework, CUstream stream, std::size_t size) {
    const Pointer fresh = make_device_ordered(framework.pool, size, stream);
    Framework::set(stream, fresh, 3);
    Framework::finish(stream);
    REQUIRE_CUDA(cuda().cuCtxSynchronize());
    CHECK(Framework::read(stream, fresh) == Words{3});
    CHECK(runs(framework.witness.words()) == Words{1});
}

TEST_CASE("device-ordered memory reaches another stream only after work that was never noted") {
    on_old_and_new_drivers([] {
        for (const std::uint64_t limit : {no_limit, std::uint64_t{Framework::limit}}) {
            for (const std::size_t size : {KiB, 3 * MiB, Framework::large}) {
                for (const bool is_forgotten : {false, true}) {
                    CAPTURE(limit, size, is_forgotten);
                    const Framework framework;
                    REQUIRE_OK(gpumem_context_set_limit(framework.pool, limit));
                    free_under_a_late_user(framework, size);
                    if (is_forgotten) {
                        CHECK_OK(
                            gpumem_context_forget_stream(framework.pool, framework.first.get()));
                    }
                    check_reuse(framework, framework.third.get(), size);
                }
            }
        }
    });
}

TEST_CASE("a plain pointer or a buffer gets device-ordered memory only after all earlier work") {
    on_old_and_new_drivers([] {
        const Framework framework;
        free_under_a_late_user(framework, Framework::large);
        framework.check_reuse(framework.first.get(), Framework::large);

        free_under_a_late_user(framework, Framework::large);
        const Buffer buffer = make_buffer(framework.pool, Framework::large);
        const std::uint32_t word = 3;
        REQUIRE_OK(gpumem_buffer_fill(buffer, 0, KiB, &word, sizeof word));
        REQUIRE_CUDA(cuda().cuCtxSynchronize());
        CHECK(runs(make_slice(buffer, 0, KiB)) == Words{3});
    });
}

Pointer make_for_any_stream(gpumem_context_t context, std::size_t size) {
    return make_pointer(context, size, nullptr, pointer_options(GPUMEM_POINTER_ANY_STREAM));
}

TEST_CASE("a pointer for any stream is ready on each, whoever had its memory before") {
    on_old_and_new_drivers([] {
        for (const std::size_t size : {KiB, Framework::large}) {
            for (const bool was_for_any_stream : {false, true}) {
                CAPTURE(size, was_for_any_stream);
                const Framework framework;
                Pointer old = was_for_any_stream
                                  ? make_for_any_stream(framework.pool, size)
                                  : make_device_ordered(framework.pool, size, nullptr);
                framework.use_late(framework.second.get(), old);
                CHECK_OK(old.free());

                const Pointer fresh = make_for_any_stream(framework.pool, size);
                Framework::set(framework.third.get(), fresh, 3);
                Framework::finish(framework.third.get());
                REQUIRE_CUDA(cuda().cuCtxSynchronize());
                CHECK(Framework::read(framework.third.get(), fresh) == Words{3});
                CHECK(runs(framework.witness.words()) == Words{1});
            }
        }
    });
}

TEST_CASE("pointers for any stream make the host wait for nothing while there is room") {
    NEEDS_PAGES();
    StreamJobs jobs(1);
    Gate gate(jobs.work, jobs.streams[0]);
    for (int round = 0; round < 8; ++round) {
        CHECK_OK(make_for_any_stream(jobs.work.context, 3 * MiB).free());
    }
    CHECK(gate.held());
    gate.open();
}

TEST_CASE("a pointer for any stream names no stream and no private pool") {
    const Framework framework;
    const auto options = pointer_options(GPUMEM_POINTER_ANY_STREAM);
    void *address = nullptr;
    CHECK(gpumem_pointer_alloc_with_options(framework.pool, KiB, framework.first.get(), &options,
                                            &address) == GPUMEM_ERROR_INVALID_ARGUMENT);
    CHECK(gpumem_private_pool_alloc_with_options(make_private_pool(framework.pool), KiB, nullptr,
                                                 &options,
                                                 &address) == GPUMEM_ERROR_INVALID_ARGUMENT);
    CHECK(address == nullptr);
}

TEST_CASE("device-ordered memory is unmapped only after all earlier work") {
    on_old_and_new_drivers([] {
        for (const bool ends_context : {false, true}) {
            for (const std::size_t size : {KiB, Framework::large}) {
                CAPTURE(ends_context, size);
                Framework framework;
                free_under_a_late_user(framework, size);
                if (ends_context) {
                    CHECK_OK(framework.pool.free());
                } else {
                    CHECK_OK(gpumem_context_trim(framework.pool, 0));
                    CHECK(reserved_bytes_of(framework.pool) == 0);
                }
                REQUIRE_CUDA(cuda().cuCtxSynchronize());
                CHECK(runs(framework.witness.words()) == Words{1});
            }
        }
    });
}

TEST_CASE("a stream gets its device-ordered memory back at once, moved or not, with no wait") {
    NEEDS_PAGES();
    on_old_and_new_drivers([] {
        StreamJobs jobs(2, 64 * MiB);
        Gate gate(jobs.work, jobs.streams[1]);
        const auto allocate = [&](std::size_t size) {
            return make_device_ordered(jobs.work.context, size, raw_stream_of(jobs.streams[0]));
        };
        Pointer before = allocate(24 * MiB);
        const Pointer between = allocate(8 * MiB);
        CHECK_OK(allocate(24 * MiB).free());
        CHECK_OK(before.free());
        jobs.run(Owner::device_ordered_pointer, jobs.streams[0], 24 * MiB);
        jobs.run(Owner::device_ordered_pointer, jobs.streams[0], 48 * MiB);
        REQUIRE_OK(gpumem_stream_wait(jobs.streams[0], GPUMEM_WAIT_FOREVER));
        CHECK(gate.held());
        gate.open();
        CHECK(stats_of(jobs.work.context).remapped_bytes != 0);
        CHECK(jobs.marker.damage() == "");
    });
}

TEST_CASE("device-ordered memory moves freely between streams on an idle device") {
    NEEDS_SIMULATOR();
    StreamJobs jobs(6);
    for (const Stream &stream : jobs.streams) {
        jobs.run(Owner::device_ordered_pointer, stream, 512 * MiB);
        jobs.wait();
    }
    CHECK(stats_of(jobs.work.context).peak_reserved_bytes <= 768 * MiB);
    CHECK(jobs.marker.damage() == "");
}

TEST_CASE("an old driver's device-ordered memory leaves the reserve, and does not pile up") {
    NEEDS_SIMULATOR();
    for (const bool frees_streams : {false, true}) {
        CAPTURE(frees_streams);
        isolated({"GPUMEM_SIM_HIDE=cuCtxRecordEvent", "GPUMEM_SIM_BYTES=8GiB"}, [frees_streams] {
            StreamJobs jobs(40);
            for (Stream &stream : jobs.streams) {
                jobs.run(Owner::device_ordered_pointer, stream, 256 * MiB);
                if (frees_streams) {
                    REQUIRE_OK(gpumem_stream_free_async(stream.release()));
                }
            }
            CHECK(stats_of(jobs.work.context).peak_reserved_bytes <=
                  (frees_streams ? GiB : 7 * GiB));
            CHECK(jobs.marker.damage() == "");
        });
    }
}

TEST_CASE("each thread's per-thread stream is a stream of its own, also after the thread's end") {
    on_old_and_new_drivers([] {
        for (const std::size_t size : {KiB, Framework::large}) {
            CAPTURE(size);
            const Framework framework;
            // One runs after the other, so that the second may get the first one's storage.
            std::thread([&] {
                const PrimaryContext current;
                Pointer old = make_device_ordered(framework.pool, size, CU_STREAM_PER_THREAD);
                framework.use_late(framework.second.get(), old);
                CHECK_OK(old.free());
            }).join();
            std::thread([&] {
                const PrimaryContext current;
                check_reuse(framework, CU_STREAM_PER_THREAD, size);
            }).join();
        }
    });
}

TEST_CASE("a noted stream delays the reuse of device-ordered memory on its own stream too") {
    on_old_and_new_drivers([] {
        for (const std::size_t size : {KiB, Framework::large}) {
            CAPTURE(size);
            const Framework framework;
            Pointer old = make_device_ordered(framework.pool, size, framework.first.get());
            CHECK_OK(gpumem_pointer_note_use(old, framework.second.get()));
            framework.use_late(framework.second.get(), old);
            CHECK_OK(old.free());
            check_reuse(framework, framework.first.get(), size);
        }
    });
}

TEST_CASE("a stream may be destroyed unannounced, and its successor gets no memory early") {
    on_old_and_new_drivers([] {
        for (const std::size_t size : {KiB, Framework::large}) {
            for (const bool is_freed_first : {true, false}) {
                CAPTURE(size, is_freed_first);
                Framework framework;
                CUstream doomed = framework.first.get();
                Pointer old = make_device_ordered(framework.pool, size, doomed);
                framework.use_late(doomed, old);
                if (is_freed_first) {
                    CHECK_OK(old.free());
                }
                framework.first.reset();
                framework.first = make_raw_stream();
                CHECK((framework.first.get() == doomed || !on_simulator()));
                Pointer other = make_device_ordered(framework.pool, KiB, framework.first.get());
                CHECK_OK(old.free());
                check_reuse(framework, framework.first.get(), size);

                CHECK_OK(other.free());
                framework.first.reset();
                CHECK_OK(gpumem_context_trim(framework.pool, 0));
                CHECK(reserved_bytes_of(framework.pool) == 0);
            }
        }
    });
}

// All that could make gpumem mark the device or wait for it, while `capturing` is captured.
void press_during_capture(const Framework &framework, CUstream capturing) {
    for (CUstream stream : {capturing, framework.second.get(), framework.third.get()}) {
        for (const std::size_t size : {KiB, 3 * MiB, 20 * MiB, Framework::large}) {
            Pointer pointer;
            const gpumem_status_t status =
                allocate_device_ordered(framework.pool, size, stream, pointer);
            CHECK((status == GPUMEM_SUCCESS || status == GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY));
        }
    }
    CHECK_STATUS(try_to_allocate(framework.pool, Framework::limit),
                 GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    CHECK_OK(gpumem_context_forget_stream(framework.pool, framework.third.get()));
    CHECK_OK(gpumem_context_trim(framework.pool, 0));
}

TEST_CASE("device-ordered memory ruins no capture: an announced one, or one of gpumem's own") {
    on_old_and_new_drivers([] {
        for (const bool is_announced : {true, false}) {
            // A capture of any context on the device counts.
            for (const bool is_elsewhere : {false, true}) {
                CAPTURE(is_announced, is_elsewhere);
                const Framework framework;
                const Context &context = is_elsewhere ? framework.kernels.context : framework.pool;
                const Stream capturing = make_stream(context);
                CUstream raw = raw_stream_of(capturing);
                for (CUstream stream : {raw, framework.second.get(), framework.third.get()}) {
                    CHECK_OK(make_device_ordered(framework.pool, 12 * MiB, stream).free());
                }
                if (is_announced) {
                    REQUIRE_OK(gpumem_context_begin_foreign_capture(context));
                    REQUIRE_CUDA(cuda().cuStreamBeginCapture(raw, CU_STREAM_CAPTURE_MODE_GLOBAL));
                    press_during_capture(framework, raw);
                    end_foreign_capture(raw);
                    REQUIRE_OK(gpumem_context_end_foreign_capture(context));
                } else {
                    REQUIRE_OK(gpumem_stream_begin_capture(capturing));
                    press_during_capture(framework, raw);
                    Owned<gpumem_graph_t, gpumem_graph_free> graph;
                    CHECK_OK(gpumem_stream_end_capture(capturing, graph.out()));
                }
                CHECK_OK(try_to_allocate(framework.pool, Framework::limit));
            }
        }
    });
}

// Asks for memory of all sizes on a stream that other code captures, and has not announced. Other
// streams have freed memory, and a freed private pool waits for the device.
template <typename Allocate>
void press_unannounced(const Framework &framework, CUstream capturing, Allocate &&allocate) {
    PrivatePool earlier;
    REQUIRE_OK(gpumem_private_pool_create(framework.pool, earlier.out()));
    CHECK_OK(gpumem_private_pool_alloc(earlier, KiB, nullptr, Pointer().out()));
    CHECK_OK(gpumem_private_pool_free_async(earlier.release()));
    for (CUstream stream : {framework.second.get(), framework.third.get(), capturing}) {
        CHECK_OK(make_device_ordered(framework.pool, 12 * MiB, stream).free());
    }
    REQUIRE_CUDA(cuda().cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_OK(allocate(KiB));
    for (const std::size_t size : {3 * MiB, 20 * MiB, Framework::large, Framework::limit}) {
        const gpumem_status_t status = allocate(size);
        CHECK((status == GPUMEM_SUCCESS || status == GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY));
    }
    end_foreign_capture(capturing);
}

TEST_CASE("an allocation on a stream under an unannounced capture does not ruin that capture") {
    on_old_and_new_drivers([] {
        for (const Owner owner : all_owners) {
            CAPTURE(owner);
            const Framework framework;
            const Stream stream = make_stream(framework.pool);
            press_unannounced(framework, raw_stream_of(stream), [&](std::size_t size) {
                return Temporary().allocate(owner, framework.pool, stream, size);
            });
            CHECK_OK(make_device_ordered(framework.pool, Framework::large, nullptr).free());
        }
        const Framework framework;
        press_unannounced(framework, CU_STREAM_PER_THREAD, [&](std::size_t size) {
            Pointer pointer;
            return allocate_device_ordered(framework.pool, size, CU_STREAM_PER_THREAD, pointer);
        });
        PrivatePool pool;
        REQUIRE_OK(gpumem_private_pool_create(framework.pool, pool.out()));
        press_unannounced(framework, framework.first.get(), [&](std::size_t size) {
            return gpumem_private_pool_alloc(pool, size, framework.first.get(), Pointer().out());
        });
    });
}

TEST_CASE("neither a warm allocation nor a free marks the device") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Framework framework;
        for (int round = 0; round < 100; ++round) {
            for (CUstream stream : {framework.first.get(), framework.second.get()}) {
                CHECK_OK(make_device_ordered(framework.pool, 3 * MiB, stream).free());
            }
        }
        CHECK(simulator().call_count("cuCtxRecordEvent") == 0);
        CHECK(simulator().counts().device_waits == 0);
    });
}

} // namespace gpumem::testing::device_order
