// Events that stand for all the work of a context.
#include "harness.h"

namespace gpumem::driver_tests {

TEST_CASE("an event of an idle context is complete at its first query", "[facts]") {
    SKIP_UNLESS(cu().cuCtxRecordEvent != nullptr, "needs CUDA 12.5");
    Gpu gpu;
    CUevent event = gpu.event();
    STEP(cu().cuCtxSynchronize());
    STEP(cu().cuCtxRecordEvent(gpu.context(), event));
    SUCCEEDS(cu().cuEventQuery(event));
}

TEST_CASE("an event of a context follows all its streams, destroyed ones too", "[facts]") {
    SKIP_UNLESS(cu().cuCtxRecordEvent != nullptr, "needs CUDA 12.5");
    Gpu gpu;
    const CUdeviceptr words = gpu.device_words(4);
    CUevent event = gpu.event();
    CUstream live = gpu.stream();
    CUstream reader = gpu.stream();
    CUstream destroyed = nullptr;
    STEP(cu().cuStreamCreate(&destroyed, CU_STREAM_NON_BLOCKING));
    STEP(launch(gpu.kernel("spin"), destroyed, 20 * millisecond));
    STEP(cu().cuMemsetD32Async(words, 1, 1, destroyed));
    STEP(cu().cuStreamDestroy(destroyed));
    STEP(cu().cuMemsetD32Async(words + 4, 2, 1, live));

    STEP(cu().cuCtxRecordEvent(gpu.context(), event));
    STEP(cu().cuStreamWaitEvent(reader, event, 0));
    STEP(cu().cuMemcpyAsync(words + 8, words, 8, reader));
    SUCCEEDS(cu().cuStreamSynchronize(reader));
    CHECK(gpu.read(words, 4) == Words{1, 2, 1, 2});
}

TEST_CASE("an event of a context holds up no stream, and ignores later work", "[facts]") {
    SKIP_UNLESS(cu().cuCtxRecordEvent != nullptr, "needs CUDA 12.5");
    Gpu gpu;
    const CUdeviceptr word = gpu.device_words(1);
    CUevent event = gpu.event();
    CUstream other = gpu.stream();
    const Gate earlier(gpu, gpu.stream());
    STEP(cu().cuCtxRecordEvent(gpu.context(), event));

    STEP(cu().cuMemsetD32Async(word, 1, 1, other));
    SUCCEEDS(cu().cuStreamSynchronize(other));
    SUCCEEDS(cu().cuStreamSynchronize(CU_STREAM_LEGACY));
    CHECK(cu().cuEventQuery(event) == CUDA_ERROR_NOT_READY);

    STEP(launch(gpu.kernel("spin"), other, 300 * millisecond));
    earlier.open();
    SUCCEEDS(poll_to_end([&] { return cu().cuEventQuery(event); }));
    CHECK(cu().cuStreamQuery(other) == CUDA_ERROR_NOT_READY);
    CHECK_FALSE(earlier.gave_up());
}

TEST_CASE("a context that waits for an event holds up later work on all its streams, new ones too",
          "[facts]") {
    SKIP_UNLESS(cu().cuCtxWaitEvent != nullptr, "needs CUDA 12.5");
    Gpu gpu;
    const CUdeviceptr words = gpu.device_words(4);
    CUevent event = gpu.event();
    CUstream writer = gpu.stream();
    CUstream older = gpu.stream();
    STEP(launch(gpu.kernel("spin"), writer, 50 * millisecond));
    STEP(cu().cuStreamWriteValue32(writer, words, 7, CU_STREAM_WRITE_VALUE_DEFAULT));
    STEP(cu().cuEventRecord(event, writer));
    STEP(cu().cuCtxWaitEvent(gpu.context(), event));
    STEP(cu().cuEventRecord(event, older)); // changes nothing for the wait

    CUstream reader = std::array{older, gpu.stream(), CU_STREAM_LEGACY}.at(GENERATE(0, 1, 2));
    STEP(cu().cuMemcpyAsync(words + 4, words, 4, reader));
    SUCCEEDS(cu().cuStreamSynchronize(reader));
    CHECK(gpu.read(words, 2) == Words{7, 7});
}

TEST_CASE("a context whose streams have finished is idle, though nobody asked for its last event",
          "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    CUevent event = gpu.event();
    CUstream stream = gpu.stream();
    STEP(launch(gpu.kernel("nothing"), stream));
    STEP(cu().cuCtxRecordEvent(gpu.context(), gpu.event()));
    STEP(cu().cuStreamSynchronize(stream));
    STEP(cu().cuCtxRecordEvent(gpu.context(), event));
    SUCCEEDS(cu().cuEventQuery(event));

    CHECK(CONTROL(inject_fault)(0, 0) == 0);
    CHECK(cu().cuCtxRecordEvent(gpu.context(), event) == CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_CASE("events of a context are missing before CUDA 12.5, and can be hidden", "[simulator]") {
    NEEDS_SIMULATOR();
    CHECK(entry_point("cuCtxRecordEvent", 12040) == nullptr);
    isolated({"GPUMEM_SIM_HIDE=cuCtxRecordEvent"},
             [] { CHECK(entry_point("cuCtxRecordEvent", 12050) == nullptr); });
}

} // namespace gpumem::driver_tests
