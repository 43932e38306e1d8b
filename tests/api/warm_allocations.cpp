// An allocation that finds its block at hand skips much, and must skip no check.
#include "framework.h"

#include <thread>

namespace gpumem::testing::warm {

Context make_shared_handle() {
    auto options = sized<gpumem_context_options_t>();
    options.flags = GPUMEM_CONTEXT_SHARED;
    Context context;
    REQUIRE_OK(gpumem_context_create(&options, context.out()));
    return context;
}

TEST_CASE("labels that come from one address in turn each stay with their own block") {
    const Context context = make_context();
    const PrivatePool pool = make_private_pool(context);
    const std::vector<std::string> labels{
        "cache", "cache", "cache 2", "cach", "", std::string(256, 'x'), std::string(257, 'x')};
    std::array<char, 300> text{};
    const auto options = pointer_options(0, text.data());
    auto buffer_options = sized<gpumem_buffer_options_t>();
    buffer_options.label = text.data();
    std::vector<Buffer> buffers;
    std::vector<Pointer> pointers;
    for (std::size_t size = 1; size <= labels.size(); ++size) {
        text = {};
        labels[size - 1].copy(text.data(), text.size());
        REQUIRE_OK(
            gpumem_buffer_alloc(context, size, &buffer_options, buffers.emplace_back().out()));
        pointers.push_back(make_pointer(context, size, nullptr, options));
        REQUIRE_OK(gpumem_private_pool_alloc_with_options(pool, size, nullptr, &options,
                                                          pointers.emplace_back().out()));
    }
    text.fill('?');
    const std::vector<LiveBlock> blocks = snapshot_of(context);
    CHECK(blocks.size() == 3 * labels.size());
    for (const LiveBlock &block : blocks) {
        CHECK(block.label == labels.at(block.size - 1));
    }
}

TEST_CASE("two handles of one context share a stream, and either may be freed first") {
    isolated([] {
        for (const std::size_t first_freed : {0, 1}) {
            CAPTURE(first_freed);
            std::array handles{make_shared_handle(), make_shared_handle()};
            for (int round = 0; round < 6; ++round) {
                CHECK_OK(make_pointer(handles.at(round / 2 % 2), KiB, nullptr).free());
            }
            gpumem_context_t stale = handles.at(first_freed);
            CHECK_OK(handles.at(first_freed).free());
            Context &other = handles.at(1 - first_freed);
            for (int round = 0; round < 2; ++round) {
                CHECK_STATUS(gpumem_pointer_alloc(stale, KiB, nullptr, Pointer().out()),
                             GPUMEM_ERROR_INVALID_HANDLE);
                CHECK_OK(make_pointer(other, KiB, nullptr).free());
            }
            CHECK_OK(other.free());
            // The context has ended, so this is a new one.
            CHECK(reserved_bytes_of(make_shared_handle()) == 0);
        }
    });
}

TEST_CASE("each of many contexts and streams gets its own memory back, with no driver call") {
    NEEDS_SIMULATOR();
    isolated([] {
        const PrimaryContext current;
        std::vector<RawStream> streams;
        while (streams.size() < 200) { // enough for some of them to share a hint
            streams.push_back(make_raw_stream());
        }
        const std::array contexts{make_context(), make_context()};
        const auto allocate_on_each = [&] {
            std::vector<Pointer> pointers;
            for (const RawStream &stream : streams) {
                for (const Context &context : contexts) {
                    pointers.push_back(make_pointer(context, KiB, stream.get()));
                }
            }
            return std::vector<void *>(pointers.begin(), pointers.end());
        };
        const std::vector<void *> first = allocate_on_each();
        const std::uint64_t calls = simulator().call_count(nullptr);
        CHECK(allocate_on_each() == first);
        CHECK(simulator().call_count(nullptr) == calls);
    });
}

TEST_CASE("a warm private pool does not let a freed handle or a fault pass") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Context context = make_context();
        PrivatePool pool = make_private_pool(context);
        const std::array kept{make_private(pool, KiB), make_private(pool, KiB)};
        gpumem_private_pool_t stale = pool;
        CHECK_OK(pool.free());
        pool = make_private_pool(context);
        const std::array warm{make_private(pool, KiB), make_private(pool, KiB)};
        CHECK_STATUS(gpumem_private_pool_alloc(stale, KiB, nullptr, Pointer().out()),
                     GPUMEM_ERROR_INVALID_HANDLE);

        REQUIRE(simulator().inject_fault(0, 0) == 0);
        CHECK_STATUS(gpumem_context_status(context), GPUMEM_ERROR_DEVICE_FAULT);
        CHECK_STATUS(gpumem_private_pool_alloc(pool, KiB, nullptr, Pointer().out()),
                     GPUMEM_ERROR_DEVICE_FAULT);
        CHECK(stats_of(context).live_blocks == 4);
    });
}

TEST_CASE("a warm allocation whose question to the driver fails keeps no block") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Framework framework;
        CUstream stream = framework.first.get();
        const PrivatePool pool = make_private_pool(framework.pool);
        const auto options = pointer_options(device_ordered);
        const auto check_both_give = [&](gpumem_status_t expected, const auto &prepare) {
            prepare();
            CHECK_STATUS(gpumem_pointer_alloc_with_options(framework.pool, KiB, stream, &options,
                                                           Pointer().out()),
                         expected);
            prepare();
            CHECK_STATUS(gpumem_private_pool_alloc(pool, KiB, stream, Pointer().out()), expected);
            CHECK(stats_of(framework.pool).live_blocks == 0);
        };
        check_both_give(GPUMEM_SUCCESS, [] {});
        check_both_give(GPUMEM_ERROR_DRIVER, [] {
            REQUIRE(simulator().fail_call("cuStreamGetId", 1, CUDA_ERROR_UNKNOWN, 0) == 0);
        });
        check_both_give(GPUMEM_SUCCESS, [] {});
    });
}

TEST_CASE("a warm private pool learns of a capture, and keeps its memory after the stream's end") {
    Framework framework;
    const PrivatePool pool = make_private_pool(framework.pool);
    CUstream stream = framework.first.get();
    CHECK_OK(make_private(pool, Framework::large, stream).free());
    REQUIRE_CUDA(cuda().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK_OK(make_private(pool, Framework::large, stream).free());
    end_foreign_capture(stream);
    framework.first.reset();
    framework.first = make_raw_stream();
    CHECK_STATUS(
        gpumem_private_pool_alloc(pool, Framework::large, framework.first.get(), Pointer().out()),
        GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
}

TEST_CASE("a private pool that is freed while threads allocate gives all its memory back") {
    const Context context = make_context();
    for (int round = 0; round < (on_simulator() ? 100 : 5); ++round) {
        PrivatePool pool = make_private_pool(context);
        std::atomic<int> made = 0;
        std::atomic<int> refused = 0;
        const auto churn = [&, handle = static_cast<gpumem_private_pool_t>(pool)] {
            std::array<Pointer, 4> pointers;
            gpumem_status_t status = GPUMEM_SUCCESS;
            for (std::size_t step = 0; status == GPUMEM_SUCCESS; ++step, ++made) {
                Pointer &pointer = pointers.at(step % pointers.size());
                pointer.free();
                status = gpumem_private_pool_alloc(handle, (step % 3 + 1) * 300 * KiB, nullptr,
                                                   pointer.out());
            }
            refused += status == GPUMEM_ERROR_INVALID_HANDLE ? 1 : 0;
        };
        std::array threads{std::thread(churn), std::thread(churn)};
        while (made <= round) {
            std::this_thread::yield();
        }
        CHECK_OK(gpumem_private_pool_free_async(pool.release()));
        for (std::thread &thread : threads) {
            thread.join();
        }
        CHECK(refused == 2);
        CHECK_OK(gpumem_context_trim(context, 0));
        CHECK(reserved_bytes_of(context) == 0);
    }
}

} // namespace gpumem::testing::warm
