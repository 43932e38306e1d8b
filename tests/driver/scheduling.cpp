// When the simulator runs work.
#include "harness.h"

#include <atomic>
#include <set>

namespace gpumem::driver_tests {
namespace {

// Three unordered streams each log one shared word and then overwrite it, twice over. Returns the
// log, which shows how they were interleaved.
Words interleaving(std::uint64_t seed) {
    gpumem_sim_options_t options{};
    options.seed = seed;
    const FreshSimulator fresh(options);
    Gpu gpu;
    const std::array streams{gpu.stream(), gpu.stream(), gpu.stream()};
    const CUdeviceptr word = gpu.device_words(1);
    const CUdeviceptr log = gpu.device_words(6);
    for (unsigned index = 0; index < 6; ++index) {
        STEP(cu().cuMemcpyAsync(log + index * 4, word, 4, streams.at(index % 3)));
        STEP(cu().cuMemsetD32Async(word, index + 1, 1, streams.at(index % 3)));
    }
    STEP(cu().cuCtxSynchronize());
    return gpu.read(log, 6);
}

} // namespace

TEST_CASE("a wait runs only its own work and what that depends on", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    CUstream producer = gpu.stream();
    CUstream consumer = gpu.stream();
    const CUdeviceptr words = gpu.device_words(4);
    STEP(cu().cuMemsetD32Async(words, 1, 1, gpu.stream()));
    STEP(cu().cuMemsetD32Async(words + 4, 1, 1, producer));
    STEP(cu().cuStreamWaitEvent(consumer, gpu.record(producer), 0));
    STEP(cu().cuMemsetD32Async(words + 8, 1, 1, producer));
    CUevent consumed = gpu.record(consumer);
    STEP(cu().cuMemsetD32Async(words + 12, 1, 1, consumer));
    CHECK(gpu.read(words, 4) == Words{0, 0, 0, 0});

    STEP(cu().cuEventSynchronize(consumed));
    CHECK(gpu.read(words, 4) == Words{0, 1, 0, 0});
    CHECK(counts().queued == 3);
}

TEST_CASE("a missing wait gives wrong bytes even when everything is waited for", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    const CUdeviceptr words = gpu.device_words(2);
    STEP(cu().cuMemsetD32Async(words, 1, 1, gpu.stream()));
    STEP(cu().cuMemcpyAsync(words + 4, words, 4, gpu.stream()));
    STEP(cu().cuCtxSynchronize());
    CHECK(gpu.read(words, 2) == Words{1, 0});
}

TEST_CASE("a blocking upload from pageable memory has not landed when it returns", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    const CUdeviceptr words = gpu.device_words(2);
    const unsigned pageable = 7;
    STEP(cu().cuMemcpyHtoD(words, &pageable, 4));
    CHECK(gpu.read_word(words) == 0);
    STEP(cu().cuMemcpyHtoD(words + 4, words_at(gpu.pinned_words(1, 8)), 4));
    CHECK(gpu.read(words, 2) == Words{7, 8});
}

TEST_CASE("the first query of pending work does not release it, and the second does",
          "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    CUstream stream = gpu.stream();
    const CUdeviceptr word = gpu.device_words(1);
    STEP(cu().cuMemsetD32Async(word, 1, 1, stream));
    CUevent first = gpu.record(stream);
    CUevent second = gpu.record(stream);
    CHECK(cu().cuEventQuery(first) == CUDA_ERROR_NOT_READY);
    CHECK(cu().cuEventQuery(second) == CUDA_ERROR_NOT_READY);
    CHECK(gpu.read_word(word) == 0);
    SUCCEEDS(cu().cuEventQuery(first));
    CHECK(gpu.read_word(word) == 1);
    SUCCEEDS(cu().cuStreamQuery(stream));
}

TEST_CASE("one wait for two kernels ends even if one of them waits for the other", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    const CUdeviceptr flags = gpu.device_words(2);
    STEP(launch(gpu.kernel("write_to_address"), gpu.stream(), flags));
    STEP(launch(gpu.kernel("wait_for_flag"), gpu.stream(), flags, flags + 4, 30'000 * millisecond));
    STEP(cu().cuCtxSynchronize());
    CHECK(gpu.read(flags, 2) == Words{1, 0});
}

TEST_CASE("a full queue forces its oldest work", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    CUstream stream = gpu.stream();
    CUfunction increment = gpu.kernel("increment_words");
    const CUdeviceptr word = gpu.device_words(1);
    int failures = 0;
    for (int launches = 1; launches <= 5000; ++launches) {
        failures += launch(increment, stream, word, 1U) != CUDA_SUCCESS ? 1 : 0;
        if (launches == 1000) {
            CHECK(gpu.read_word(word) == 0);
        }
    }
    CHECK(failures == 0);
    CHECK(counts().queued <= 1024);
    STEP(cu().cuStreamSynchronize(stream));
    CHECK(gpu.read_word(word) == 5000);
}

TEST_CASE("seeds give different orders, and each seed always the same", "[simulator]") {
    NEEDS_SIMULATOR();
    std::set<Words> orders;
    for (std::uint64_t seed = 1; seed <= 12; ++seed) {
        const Words order = interleaving(seed);
        CHECK(interleaving(seed) == order);
        orders.insert(order);
    }
    CHECK(orders.size() >= 6);
}

TEST_CASE("every seed keeps the order that events ask for, on several threads", "[simulator]") {
    NEEDS_SIMULATOR();
    constexpr unsigned rounds = 200;
    for (std::uint64_t seed = 0; seed < 4; ++seed) {
        gpumem_sim_options_t options{};
        options.seed = seed;
        const FreshSimulator fresh(options);
        Gpu gpu;
        CUfunction increment = gpu.kernel("increment_words");
        const CUdeviceptr words = gpu.device_words(6);

        // A count is handed to and fro between two streams, and any overtaking loses a step.
        const auto relay = [&](CUdeviceptr pair, std::array<CUstream, 2> streams, CUevent event) {
            cu().cuCtxSetCurrent(gpu.context());
            for (unsigned round = 0; round < rounds; ++round) {
                CUstream stream = streams.at(round % 2);
                cu().cuStreamWaitEvent(stream, event, 0);
                cu().cuMemcpyAsync(pair + 4, pair, 4, stream);
                launch(increment, stream, pair + 4, 1U);
                cu().cuMemcpyAsync(pair, pair + 4, 4, stream);
                cu().cuEventRecord(event, stream);
            }
            cu().cuEventSynchronize(event);
        };
        {
            std::vector<std::jthread> threads;
            for (const CUdeviceptr pair : {words, words + 8, words + 16}) {
                threads.emplace_back(relay, pair, std::array{gpu.stream(), gpu.stream()},
                                     gpu.event());
            }
        }
        CHECK(gpu.read(words, 6) == Words(6, rounds));
    }
}

TEST_CASE("a fault or a reset wakes a thread that waits for a kernel", "[simulator]") {
    NEEDS_SIMULATOR();
    const auto result_of_wait = [](const std::function<int()> &interrupt) {
        const FreshSimulator fresh;
        Gpu gpu;
        CUstream stream = gpu.stream();
        STEP(launch(gpu.kernel("spin"), stream, 3'600'000 * millisecond));
        CUresult result = CUDA_SUCCESS;
        std::thread waiter([&] { result = cu().cuStreamSynchronize(stream); });
        while (counts().host_waits == 0) {
            std::this_thread::yield();
        }
        CHECK(interrupt() == 0);
        waiter.join();
        return result;
    };
    CHECK(result_of_wait([] { return CONTROL(inject_fault)(0, 0); }) == CUDA_ERROR_ILLEGAL_ADDRESS);
    CHECK(result_of_wait([] { return CONTROL(reset)(nullptr); }) ==
          CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

TEST_CASE("a download that a fault cuts short writes nothing after it returns", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    constexpr std::size_t count = 8 * mebibyte;
    CUstream stream = gpu.stream();
    const CUdeviceptr source = gpu.device_words(count, 1);
    Words destination(count);
    const std::uint64_t waits = counts().host_waits;
    Words at_return;
    std::thread downloader([&] {
        cu().cuCtxSetCurrent(gpu.context());
        cu().cuMemcpyAsync(address_of(destination.data()), source, count * 4, stream);
        at_return = {destination.front(), destination.back()};
    });
    while (counts().host_waits == waits) {
        std::this_thread::yield();
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1)); // most likely in the middle of it
    CHECK(CONTROL(inject_fault)(0, 0) == 0);
    downloader.join();
    CHECK(CONTROL(reset)(nullptr) == 0);
    CHECK(at_return == Words{destination.front(), destination.back()});
}

TEST_CASE("a reset ends a kernel that would never end", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    const CUdeviceptr started = gpu.pinned_words(1);
    STEP(launch(gpu.kernel("loop_for_ever"), nullptr, started));
    REQUIRE(CONTROL(start_work)(0) == 0);
    while (std::atomic_ref(*words_at(started)) == 0) {
        std::this_thread::yield();
    }
    CHECK(CONTROL(reset)(nullptr) == 0);
    CHECK(counts().queued == 0);
}

TEST_CASE("exit does not wait for a running kernel", "[simulator]") {
    NEEDS_SIMULATOR();
    isolated([] {
        CUcontext context = nullptr;
        CUmodule loaded = nullptr;
        CUfunction spin = nullptr;
        STEP(cu().cuInit(0));
        STEP(cu().cuCtxCreate(&context, 0, 0));
        STEP(cu().cuModuleLoadDataEx(&loaded, kernel_image().c_str(), 0, nullptr, nullptr));
        STEP(cu().cuModuleGetFunction(&spin, loaded, "spin"));
        STEP(launch(spin, nullptr, 3'600'000 * millisecond));
        CHECK(CONTROL(start_work)(0) == 0);
    });
}

} // namespace gpumem::driver_tests
