// Facts about replaying graphs, and what the simulator makes of a replay that cannot be right.
#include "harness.h"

namespace gpumem::driver_tests {
namespace {

CUgraph captured_from(CUstream stream, const std::function<void()> &queue_work) {
    STEP(cu().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    queue_work();
    CUgraph graph = nullptr;
    STEP(cu().cuStreamEndCapture(stream, &graph));
    return graph;
}

// Only the executable graph is left, and the caller destroys it.
CUgraphExec instantiated(CUstream stream, const std::function<void()> &queue_work) {
    CUgraph graph = captured_from(stream, queue_work);
    CUgraphExec executable = nullptr;
    STEP(cu().cuGraphInstantiateWithFlags(&executable, graph, 0));
    STEP(cu().cuGraphDestroy(graph));
    return executable;
}

} // namespace

TEST_CASE("a replay has the arguments of its capture and the bytes of its own time", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    CUfunction increment = gpu.kernel("increment_words");
    const CUdeviceptr words = gpu.device_words(3);
    const CUdeviceptr pinned = gpu.pinned_words(2);
    CUgraphExec graph = instantiated(stream, [&] {
        SUCCEEDS(cu().cuMemcpyAsync(words, pinned, 4, stream));
        SUCCEEDS(cu().cuMemsetD32Async(words + 4, 7, 1, stream));
        SUCCEEDS(launch(increment, stream, words, 3U));
        SUCCEEDS(cu().cuMemcpyAsync(pinned + 4, words, 4, stream));
    });
    for (unsigned round = 1; round <= 3; ++round) {
        words_at(pinned)[0] = 10 * round;
        STEP(cu().cuGraphLaunch(graph, stream));
        STEP(cu().cuStreamSynchronize(stream));
        CHECK(gpu.read(words, 3) == Words{10 * round + 1, 8, round});
        CHECK(words_at(pinned)[1] == 10 * round + 1);
    }
    SUCCEEDS(cu().cuGraphExecDestroy(graph));
}

TEST_CASE("launches of one executable graph are ordered, on any streams", "[facts]") {
    Gpu gpu;
    CUstream first = gpu.stream();
    CUstream second = gpu.stream();
    CUfunction increment = gpu.kernel("increment_words");
    const CUdeviceptr word = gpu.device_words(1);
    CUgraphExec graph = instantiated(first, [&] { SUCCEEDS(launch(increment, first, word, 1U)); });
    STEP(launch(gpu.kernel("spin"), first, 10 * millisecond));
    STEP(cu().cuGraphLaunch(graph, first));
    STEP(cu().cuGraphLaunch(graph, second));
    STEP(cu().cuStreamSynchronize(second));
    CHECK(gpu.read_word(word) == 2);
    SUCCEEDS(cu().cuGraphExecDestroy(graph));
}

TEST_CASE("destroying a graph in flight neither waits for it nor stops it", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    CUfunction increment = gpu.kernel("increment_words");
    const CUdeviceptr word = gpu.device_words(1);
    CUgraphExec graph =
        instantiated(stream, [&] { SUCCEEDS(launch(increment, stream, word, 1U)); });
    const Gate gate(gpu, stream);
    STEP(cu().cuGraphLaunch(graph, stream));
    SUCCEEDS(cu().cuGraphExecDestroy(graph));
    gate.open();
    STEP(cu().cuStreamSynchronize(stream));
    CHECK(gpu.read_word(word) == 1);
    CHECK_FALSE(gate.gave_up());
}

TEST_CASE("an empty graph can be launched", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    CUgraphExec graph = instantiated(stream, [] {});
    SUCCEEDS(cu().cuGraphLaunch(graph, stream));
    SUCCEEDS(cu().cuStreamSynchronize(stream));
    SUCCEEDS(cu().cuGraphExecDestroy(graph));
}

TEST_CASE("a relaxed capture can end on another thread, and a global one cannot", "[facts]") {
    Gpu gpu;
    const auto ending_elsewhere = [&](CUstreamCaptureMode mode) {
        CUstream stream = gpu.stream();
        CUgraph graph = nullptr;
        CUresult begun = CUDA_ERROR_UNKNOWN;
        CUresult ended = CUDA_ERROR_UNKNOWN;
        // A thread of its own, which stays alive meanwhile and takes any leftover state with it.
        std::thread([&] {
            cu().cuCtxSetCurrent(gpu.context());
            begun = cu().cuStreamBeginCapture(stream, mode);
            ended = on_new_thread([&] {
                cu().cuCtxSetCurrent(gpu.context());
                return cu().cuStreamEndCapture(stream, &graph);
            });
            CUgraph ruined = nullptr;
            cu().cuStreamEndCapture(stream, &ruined);
        }).join();
        SUCCEEDS(begun);
        if (ended == CUDA_SUCCESS) {
            SUCCEEDS(cu().cuGraphDestroy(graph));
        }
        return ended;
    };
    SUCCEEDS(ending_elsewhere(CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK(ending_elsewhere(CU_STREAM_CAPTURE_MODE_GLOBAL) ==
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
}

TEST_CASE("a replay faults if its memory or its module has gone", "[simulator]") {
    NEEDS_SIMULATOR();
    const auto replay = [](CUgraphExec graph) {
        STEP(cu().cuGraphLaunch(graph, nullptr));
        return cu().cuCtxSynchronize();
    };
    {
        const FreshSimulator fresh;
        Gpu gpu;
        CUstream stream = gpu.stream();
        const CUdeviceptr address = gpu.mapped_page().address;
        CUgraphExec graph =
            instantiated(stream, [&] { SUCCEEDS(cu().cuMemsetD8Async(address, 1, 1, stream)); });
        SUCCEEDS(replay(graph));
        STEP(cu().cuMemUnmap(address, page));
        CHECK(replay(graph) == CUDA_ERROR_ILLEGAL_ADDRESS);
        CHECK(cu().cuGraphExecDestroy(graph) == CUDA_ERROR_ILLEGAL_ADDRESS);
    }
    const FreshSimulator fresh;
    Gpu gpu;
    CUstream stream = gpu.stream();
    CUmodule loaded = nullptr;
    CUfunction nothing = nullptr;
    STEP(cu().cuModuleLoadDataEx(&loaded, kernel_image().c_str(), 0, nullptr, nullptr));
    STEP(cu().cuModuleGetFunction(&nothing, loaded, "nothing"));
    CUgraphExec graph = instantiated(stream, [&] { SUCCEEDS(launch(nothing, stream)); });
    SUCCEEDS(replay(graph));
    STEP(cu().cuModuleUnload(loaded));
    CHECK(replay(graph) == CUDA_ERROR_ILLEGAL_INSTRUCTION);
}

TEST_CASE("graphs are counted until they or their context are destroyed", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    CUstream stream = gpu.stream();
    captured_from(stream, [] {});
    CUgraphExec destroyed = instantiated(stream, [] {});
    instantiated(stream, [] {});
    CHECK(counts().graphs == 3);
    STEP(cu().cuGraphExecDestroy(destroyed));
    CHECK(cu().cuGraphLaunch(destroyed, stream) == CUDA_ERROR_INVALID_VALUE);
    CHECK(counts(0).graphs == 2);
    STEP(cu().cuDevicePrimaryCtxReset(0));
    CHECK(counts().graphs == 0);
}

} // namespace gpumem::driver_tests
