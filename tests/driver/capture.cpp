// Facts about stream capture, on a GPU and on the simulator alike.
#include "harness.h"

namespace gpumem::driver_tests {
namespace {

using Call = std::function<CUresult()>;
using Results = std::vector<int>; // a call's, then that of ending the capture

constexpr auto global_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
constexpr auto local_mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
constexpr auto relaxed_mode = CU_STREAM_CAPTURE_MODE_RELAXED;

Results harmless() {
    return {CUDA_SUCCESS, CUDA_SUCCESS};
}

Results ruinous(CUresult code = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) {
    return {code, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
}

Results during_capture(CUstream stream, CUstreamCaptureMode mode, const Call &call) {
    STEP(cu().cuStreamBeginCapture(stream, mode));
    const CUresult result = call();
    CUgraph graph = nullptr;
    const CUresult ending = cu().cuStreamEndCapture(stream, &graph);
    if (ending == CUDA_SUCCESS) {
        SUCCEEDS(cu().cuGraphDestroy(graph));
    }
    return {result, ending};
}

Call in_mode(CUstreamCaptureMode wanted, const Call &call) {
    return [=] {
        CUstreamCaptureMode mode = wanted;
        cu().cuThreadExchangeStreamCaptureMode(&mode);
        const CUresult result = call();
        cu().cuThreadExchangeStreamCaptureMode(&mode);
        return result;
    };
}

Call elsewhere(const Call &call) {
    return [=] { return on_new_thread(call); };
}

CUgraph graph_of_one_kernel(Gpu &gpu) {
    CUstream stream = gpu.stream();
    CUfunction nothing = gpu.kernel("nothing");
    CUgraph graph = nullptr;
    STEP(cu().cuStreamBeginCapture(stream, global_mode));
    SUCCEEDS(launch(nothing, stream));
    STEP(cu().cuStreamEndCapture(stream, &graph));
    gpu.at_end([=] { cu().cuGraphDestroy(graph); });
    return graph;
}

} // namespace

TEST_CASE("captured work is recorded and not run", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    const CUdeviceptr word = gpu.device_words(1, 1);
    CUstreamCaptureStatus status{};
    CHECK(during_capture(stream, global_mode, [&] {
              SUCCEEDS(cu().cuStreamIsCapturing(stream, &status));
              CHECK(cu().cuStreamBeginCapture(stream, global_mode) == CUDA_ERROR_ILLEGAL_STATE);
              return cu().cuMemsetD32Async(word, 2, 1, stream);
          }) == harmless());
    CHECK(status == CU_STREAM_CAPTURE_STATUS_ACTIVE);
    SUCCEEDS(cu().cuStreamIsCapturing(stream, &status));
    CHECK(status == CU_STREAM_CAPTURE_STATUS_NONE);
    STEP(cu().cuCtxSynchronize());
    CHECK(gpu.read_word(word) == 1);

    CUgraph graph = nullptr;
    CHECK(cu().cuStreamEndCapture(stream, &graph) == CUDA_ERROR_ILLEGAL_STATE);
    CHECK(cu().cuStreamBeginCapture(nullptr, global_mode) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

TEST_CASE("unsafe calls ruin a global capture, unless their thread is relaxed", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    CUstream idle = gpu.stream();
    CUevent event = gpu.record(idle);
    STEP(cu().cuCtxSynchronize());
    CUdeviceptr address = 0;
    const std::vector<std::pair<const char *, Call>> calls{
        {"cuEventQuery", [&] { return cu().cuEventQuery(event); }},
        {"cuEventSynchronize", [&] { return cu().cuEventSynchronize(event); }},
        {"cuStreamQuery", [&] { return cu().cuStreamQuery(idle); }},
        {"cuStreamSynchronize", [&] { return cu().cuStreamSynchronize(idle); }},
        {"cuMemAlloc", [&] { return cu().cuMemAlloc(&address, page); }},
        {"cuMemFree", [&] { return cu().cuMemFree(address); }},
    };
    for (const auto &named : calls) {
        INFO(named.first);
        CHECK(during_capture(stream, global_mode, named.second) == ruinous());
        CHECK(during_capture(stream, global_mode, in_mode(relaxed_mode, named.second)) ==
              harmless());
    }
}

TEST_CASE("the modes of the capture and of the thread decide who may query", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    CUevent event = gpu.record(stream);
    STEP(cu().cuCtxSynchronize());
    const Call query = [&] {
        cu().cuCtxSetCurrent(gpu.context());
        return cu().cuEventQuery(event);
    };
    CHECK(during_capture(stream, global_mode, elsewhere(query)) == ruinous());
    CHECK(during_capture(stream, global_mode, elsewhere(in_mode(local_mode, query))) == harmless());
    CHECK(during_capture(stream, local_mode, query) == ruinous());
    CHECK(during_capture(stream, local_mode, elsewhere(query)) == harmless());
    CHECK(during_capture(stream, relaxed_mode, query) == harmless());
}

TEST_CASE("pages and work on other streams do not disturb a global capture", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    CHECK(during_capture(stream, global_mode, [&] {
              CUstream other = gpu.stream();
              SUCCEEDS(cu().cuMemsetD32Async(gpu.mapped_page().address, 1, 1, other));
              return cu().cuStreamWaitEvent(gpu.stream(), gpu.record(other), 0);
          }) == harmless());
}

TEST_CASE("an event of the whole context ruins a capture in every mode", "[facts]") {
    SKIP_UNLESS(cu().cuCtxRecordEvent != nullptr, "needs CUDA 12.5");
    Gpu gpu;
    CUstream stream = gpu.stream();
    CUevent event = gpu.event();
    const Call record =
        in_mode(relaxed_mode, [&] { return cu().cuCtxRecordEvent(gpu.context(), event); });
    for (const CUstreamCaptureMode mode : {global_mode, local_mode, relaxed_mode}) {
        CHECK(during_capture(stream, mode, record) == ruinous());
        CHECK(during_capture(stream, mode, elsewhere(record)) == ruinous());
    }
    SUCCEEDS(record());
}

TEST_CASE("no mode lets the host wait for what is being captured", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    const auto outcome = [&](const Call &call) {
        return during_capture(stream, relaxed_mode, in_mode(relaxed_mode, call));
    };
    CUevent captured = gpu.event();
    unsigned long long id = 0;
    CHECK(outcome([&] { return cu().cuStreamQuery(stream); }) == ruinous());
    CHECK(outcome([&] { return cu().cuStreamSynchronize(stream); }) == ruinous());
    CHECK(outcome([&] { return cu().cuCtxSynchronize(); }) == ruinous());
    CHECK(outcome([&] { return cu().cuStreamGetId(stream, &id); }) == ruinous());
    CHECK(outcome([&] {
              SUCCEEDS(cu().cuEventRecord(captured, stream));
              return cu().cuEventQuery(captured);
          }) == ruinous(CUDA_ERROR_CAPTURED_EVENT));

    CHECK(cu().cuEventQuery(captured) == CUDA_ERROR_INVALID_VALUE);
    SUCCEEDS(cu().cuEventRecord(captured, stream));
    SUCCEEDS(cu().cuEventSynchronize(captured));
}

TEST_CASE("a prefetch, a peer copy and a graph launch cannot be captured", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    CUcontext context = gpu.context();
    const CUdeviceptr managed = gpu.managed(page);
    const CUdeviceptr words = gpu.device_words(2);
    CUgraphExec executable = nullptr;
    STEP(cu().cuGraphInstantiateWithFlags(&executable, graph_of_one_kernel(gpu), 0));
    const auto outcome = [&](const Call &call) {
        return during_capture(stream, relaxed_mode, call);
    };
    CHECK(outcome([&] { return cu().cuMemPrefetchAsync(managed, page, 0, stream); }) == ruinous());
    CHECK(outcome([&] {
              return cu().cuMemcpyPeerAsync(words, context, words + 4, context, 4, stream);
          }) == ruinous());
    CHECK(outcome([&] { return cu().cuGraphLaunch(executable, stream); }) == ruinous());
    SUCCEEDS(cu().cuGraphExecDestroy(executable));
}

TEST_CASE("making and destroying an executable graph are unsafe calls", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    CUgraph graph = graph_of_one_kernel(gpu);
    CUgraphExec executable = nullptr;
    const Call make = [&] { return cu().cuGraphInstantiateWithFlags(&executable, graph, 0); };
    const Call destroy = [&] { return cu().cuGraphExecDestroy(executable); };
    CHECK(during_capture(stream, global_mode, make) == ruinous());
    CHECK(during_capture(stream, global_mode, in_mode(relaxed_mode, make)) == harmless());
    CHECK(during_capture(stream, global_mode, in_mode(relaxed_mode, destroy)) == harmless());
    STEP(make());
    CHECK(during_capture(stream, global_mode, destroy) == ruinous());
}

TEST_CASE("a ruined capture says so and takes no more work", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    CUfunction nothing = gpu.kernel("nothing");
    CUstreamCaptureStatus status{};
    CHECK(during_capture(stream, global_mode, [&] {
              cu().cuStreamQuery(stream);
              SUCCEEDS(cu().cuStreamIsCapturing(stream, &status));
              return launch(nothing, stream);
          }) == ruinous(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));
    CHECK(status == CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    SUCCEEDS(launch(nothing, stream));
}

TEST_CASE("a stream that waits for a captured event must be joined back", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    CUstream branch = gpu.stream();
    CUfunction nothing = gpu.kernel("nothing");
    const Call branch_off = [&] {
        SUCCEEDS(cu().cuStreamWaitEvent(branch, gpu.record(stream), 0));
        return launch(nothing, branch);
    };
    CHECK(during_capture(stream, global_mode, [&] {
              SUCCEEDS(branch_off());
              return cu().cuStreamWaitEvent(stream, gpu.record(branch), 0);
          }) == harmless());
    CHECK(during_capture(stream, global_mode, branch_off) ==
          Results{CUDA_SUCCESS, CUDA_ERROR_STREAM_CAPTURE_UNJOINED});
}

TEST_CASE("a capture cannot be ordered with work outside it", "[facts]") {
    Gpu gpu;
    CUstream blocking = gpu.stream(CU_STREAM_DEFAULT);
    CUfunction nothing = gpu.kernel("nothing");
    CUevent outside = gpu.record(gpu.stream());
    const Call wait_outside = [&] { return cu().cuStreamWaitEvent(blocking, outside, 0); };
    const Call use_legacy = [&] { return launch(nothing, nullptr); };
    CHECK(during_capture(blocking, global_mode, wait_outside) ==
          ruinous(CUDA_ERROR_STREAM_CAPTURE_ISOLATION));
    CHECK(during_capture(blocking, global_mode, use_legacy) ==
          ruinous(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT));
    CHECK(during_capture(gpu.stream(), global_mode, use_legacy) == harmless());

    CUstreamCaptureStatus status{};
    CHECK(during_capture(blocking, global_mode, [&] {
              return cu().cuStreamIsCapturing(nullptr, &status);
          }) == Results{CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, CUDA_SUCCESS});
}

} // namespace gpumem::driver_tests
