// What gpumem makes of the refusals that cuda.h allows, and that one healthy GPU never gives.
#include "support/catch.h"
#include "support/handle_types.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"

#include <future>
#include <thread>

using namespace gpumem::testing;

namespace {

const Environment two_devices_with_pages{"GPUMEM_SIM_DEVICES=2", "GPUMEM_POOL=pages"};

void turn_off(int device, CUdevice_attribute attribute) {
    const auto set_attribute = reinterpret_cast<decltype(&gpumem_sim_set_attribute)>(
        driver_symbol("gpumem_sim_set_attribute"));
    REQUIRE(set_attribute(device, attribute, 0) == 0);
}

} // namespace

TEST_CASE("a grant of access that is not ready is a shortage, as on WSL2") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_POOL=pages"}, [] {
        const Context context = make_context();
        const Buffer first = make_buffer(context, 64 * MiB);
        Buffer second;
        REQUIRE(simulator().fail_call("cuMemSetAccess", 1, CUDA_ERROR_NOT_READY, 1) == 0);
        CHECK_STATUS(gpumem_buffer_alloc(context, 256 * MiB, nullptr, second.out()),
                     GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
        REQUIRE(simulator().fail_call("cuMemSetAccess", 0, 0, 0) == 0);
        CHECK_OK(gpumem_buffer_alloc(context, 256 * MiB, nullptr, second.out()));
    });
}

TEST_CASE("a driver that refuses the pages it has promised leaves a pool of slabs") {
    NEEDS_SIMULATOR();
    for (const char *call : {"cuMemCreate", "cuMemMap", "cuMemSetAccess"}) {
        CAPTURE(call);
        isolated({"GPUMEM_POOL=pages"}, [call] {
            REQUIRE(simulator().fail_call(call, 1, CUDA_ERROR_UNKNOWN, 1) == 0);
            for (const std::uint32_t kind : {GPUMEM_MEMORY_DEVICE, GPUMEM_MEMORY_PINNED}) {
                const Context context = make_context();
                CHECK_BYTES(bytes_of(make_buffer(context, noise(KiB), kind)), noise(KiB));
                CHECK(stats_of(context, kind).flags == GPUMEM_POOL_USES_SLABS);
            }
            CHECK(simulator().live_resources() == "");
        });
    }
}

TEST_CASE("pages stay in use if the driver refuses only a feature of theirs, or is full") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_POOL=pages"}, [] {
        for (const int code : {CUDA_ERROR_UNKNOWN, CUDA_ERROR_OUT_OF_MEMORY}) {
            CAPTURE(code);
            const Context context = make_context();
            REQUIRE(simulator().fail_call("cuMemSetAccess", 1, code, 0) == 0);
            CHECK_BYTES(bytes_of(make_buffer(context, noise(KiB))), noise(KiB));
            CHECK(stats_of(context).flags == 0);
        }
    });
}

TEST_CASE("one device's pinned memory can be used on another that is no peer") {
    NEEDS_SIMULATOR();
    isolated(two_devices_with_pages, [] {
        const Context zero = make_context(0, 0);
        const Context one = make_context(0, 1);
        const Buffer pinned = make_buffer(zero, noise(KiB), GPUMEM_MEMORY_PINNED);
        const Buffer target = make_buffer(one, KiB);
        CHECK_OK(gpumem_buffer_write(target, 0, address_of(pinned), KiB));
        CHECK_BYTES(bytes_of(target), noise(KiB));

        CHECK_OK(gpumem_buffer_copy(borrow(one, address_of(pinned), KiB),
                                    make_buffer(one, noise(KiB, 2))));
        CHECK_BYTES(bytes_of(pinned), noise(KiB, 2));
    });
}

TEST_CASE("a peer that the driver refuses leaves the pool able to grow") {
    NEEDS_SIMULATOR();
    isolated(two_devices_with_pages, [] {
        turn_off(1, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
        const Context context = make_context();
        for (const std::size_t size : {KiB, 64 * MiB}) {
            CHECK_ERROR(gpumem_context_enable_peer(context, 1), GPUMEM_ERROR_UNSUPPORTED, "peer");
            CHECK(info_of(make_buffer(context, size)).size == size);
        }
        for (const int code : {CUDA_ERROR_TOO_MANY_PEERS, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED}) {
            REQUIRE(simulator().fail_call("cuCtxEnablePeerAccess", 1, code, 0) == 0);
            CHECK_STATUS(gpumem_context_enable_peer(context, 1), GPUMEM_ERROR_UNSUPPORTED);
            CHECK(last_error().driver_code == code);
        }
    });
}

TEST_CASE("a hint about a device that cannot migrate pages is refused, and harms no later buffer") {
    NEEDS_SIMULATOR();
    isolated(two_devices_with_pages, [] {
        turn_off(1, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS);
        const Context context = make_context();
        const Buffer buffer = make_buffer(context, KiB, GPUMEM_MEMORY_MANAGED);
        CHECK_ERROR(gpumem_buffer_advise(buffer, GPUMEM_ADVICE_ACCESSED_BY, 1),
                    GPUMEM_ERROR_UNSUPPORTED, "device 1");
        CHECK_ERROR(gpumem_buffer_prefetch(buffer, 1, nullptr), GPUMEM_ERROR_UNSUPPORTED,
                    "device 1");
        CHECK_BYTES(bytes_of(make_buffer(context, noise(KiB), GPUMEM_MEMORY_MANAGED)), noise(KiB));
    });
}

TEST_CASE("a timed wait leaves a capture intact that another thread begins meanwhile") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Workspace work;
        const Stream stream = make_stream(work.context);
        const Buffer buffer = work.filled(1);
        REQUIRE(simulator().fail_call("cuStreamQuery", 1, CUDA_ERROR_NOT_READY, 1) == 0);
        auto waiting = std::async(std::launch::async,
                                  [&] { return gpumem_stream_wait(stream, 60'000 * millisecond); });
        while (simulator().call_count("cuStreamQuery") == 0) {
            std::this_thread::yield();
        }
        const Graph graph = capture(stream, [&] {
            REQUIRE(simulator().fail_call("cuStreamQuery", 0, CUDA_ERROR_NOT_READY, 0) == 0);
            CHECK_STATUS(waiting.get(), GPUMEM_ERROR_INVALID_STATE);
            work.increment_words(stream, buffer);
        });
        REQUIRE_OK(gpumem_graph_launch(graph, stream));
        CHECK(runs(buffer) == Words{2});
    });
}

TEST_CASE("threads that poll one idle stream never time out") {
    const Context context = make_context();
    const Stream stream = make_stream(context);
    const auto count_timeouts = [&stream] {
        int timeouts = 0;
        for (int round = 0; round < 5000; ++round) {
            timeouts += gpumem_stream_wait(stream, 0) != GPUMEM_SUCCESS ? 1 : 0;
        }
        return timeouts;
    };
    auto there = std::async(std::launch::async, count_timeouts);
    CHECK(count_timeouts() == 0);
    CHECK(there.get() == 0);
}

TEST_CASE("a kernel's first launch with much shared memory can be a captured one") {
    NEEDS_GPU();
    const Workspace work;
    const Kernel kernel = get_kernel(work.module, "sum_through_shared_memory");
    const Stream stream = make_stream(work.context);
    const Buffer sum = work.filled(0, GPUMEM_MEMORY_DEVICE, 4);
    const std::uint32_t count = 16 * KiB;
    const Arguments arguments{writes(sum), value(count)};
    const gpumem_launch_options_t options{sizeof options,       0,      {}, {256},
                                          count * sizeof count, stream, {}, 0};
    const Graph graph = capture(stream, [&] {
        REQUIRE_OK(gpumem_kernel_launch(kernel, &options, arguments.data(), arguments.size()));
    });
    REQUIRE_OK(gpumem_graph_launch(graph, stream));
    CHECK(runs(sum) == Words{count});
}

TEST_CASE("a refusal that is about the module or the launch says so") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Workspace work;
        REQUIRE(simulator().fail_call("cuModuleLoadDataEx", 1, CUDA_ERROR_UNSUPPORTED_DEVSIDE_SYNC,
                                      0) == 0);
        CHECK_STATUS(gpumem_module_load_file(work.context, module_path().c_str(), Module().out()),
                     GPUMEM_ERROR_INVALID_MODULE);
        REQUIRE(simulator().fail_call("cuLaunchKernel", 1, CUDA_ERROR_INVALID_CLUSTER_SIZE, 0) ==
                0);
        CHECK_ERROR(launch(work.kernel("nothing"), nullptr, {}), GPUMEM_ERROR_INVALID_ARGUMENT,
                    "grid");
    });
}
