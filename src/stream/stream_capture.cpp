// The part of Stream that deals with graph captures, its own and other libraries'.
#include "stream/stream.h"

namespace gpumem {

void DestroyGraph::operator()(CUgraph graph) const noexcept {
    device->release("cuGraphDestroy",
                    [graph](const Driver &driver) { return driver.cuGraphDestroy(graph); });
}

void Stream::begin_capture(Captures &captures, std::shared_ptr<Recorder> recorder) {
    Captures::Ticket ticket = captures.open();
    const Submission submission(*this);
    if (recorder_ || raw_ == CU_STREAM_LEGACY) {
        fail(GPUMEM_ERROR_INVALID_STATE, recorder_ ? "the stream is already being captured"
                                                   : "the legacy stream cannot be captured");
    }
    const std::lock_guard no_queries(capture_mutex_);
    // Relaxed, so that it is tied to no thread and forbids no other call.
    device_.check(device_.driver().cuStreamBeginCapture(raw_, CU_STREAM_CAPTURE_MODE_RELAXED),
                  "cuStreamBeginCapture");
    recorder_ = std::move(recorder);
    recording_ = true;
    capture_ticket_ = std::move(ticket);
}

Stream::EndedCapture Stream::end_capture() {
    std::shared_ptr<Recorder> recorder; // lets go of its buffers after the lock
    const std::lock_guard lock(timeline().submit_mutex());
    const Captures::Ticket until_the_end = std::move(capture_ticket_);
    {
        const std::lock_guard changing(capture_mutex_);
        recorder.swap(recorder_);
        recording_ = false;
    }
    if (!recorder) {
        fail(GPUMEM_ERROR_INVALID_STATE, "the stream is not being captured");
    }

    try {
        CapturedGraph graph = end_capture_in_driver();
        return {std::move(recorder), std::move(graph)};
    } catch (const Error &error) {
        has_stray_capture_ = error.status() != GPUMEM_ERROR_INVALID_STATE;
        throw;
    }
}

CapturedGraph Stream::end_capture_in_driver() {
    const LastChanceScope scope(device_);
    CUgraph graph = nullptr;
    const CUresult result = device_.driver().cuStreamEndCapture(raw_, &graph);
    if (result != CUDA_SUCCESS && !is_sticky(result)) {
        end_stray_capture();
        throw Error(GPUMEM_ERROR_INVALID_STATE,
                    text("the capture was ruined: ",
                         device_.driver().error(result, "cuStreamEndCapture").what()),
                    result);
    }
    device_.check(result, "cuStreamEndCapture");
    return {graph, {&device_}};
}

/// Left capturing, the stream would swallow all later work.
void Stream::end_stray_capture() const {
    if (driver_says_capturing(device_, raw_)) {
        CUgraph graph = nullptr;
        const CUresult result = device_.driver().cuStreamEndCapture(raw_, &graph);
        if (result == CUDA_SUCCESS) {
            DestroyGraph{&device_}(graph);
        } else if (driver_says_capturing(device_, raw_)) { // A ruined capture ends with an error.
            device_.check(result, "cuStreamEndCapture");
        }
    }
    has_stray_capture_ = false;
}

std::shared_ptr<Recorder> Stream::shared_recorder() {
    const std::lock_guard lock(capture_mutex_);
    return recorder_;
}

void Stream::drop_capture() noexcept {
    if (is_recording()) {
        try {
            end_capture();
        } catch (...) { // NOLINT(bugprone-empty-catch): nobody wants the graph, whole or not
        }
    }
}

void Stream::refuse_if_recording(const char *what) const {
    if (is_recording()) {
        fail(GPUMEM_ERROR_INVALID_STATE, "the stream is being captured, and ", what,
             " cannot be part of a graph");
    }
}

/// Our events would become part of the other library's graph, and a wait would ruin its capture.
void Stream::refuse_if_captured_by_others() const {
    if (has_stray_capture_.load(std::memory_order_relaxed)) [[unlikely]] {
        end_stray_capture();
    }
    if (exposed_.load(std::memory_order_relaxed) && !is_recording() &&
        driver_says_capturing(device_, raw_)) {
        fail(GPUMEM_ERROR_INVALID_STATE,
             "other code is capturing this stream, or one that it synchronises with, into a graph");
    }
}

bool Stream::is_captured() const {
    const EnqueueScope scope(device_);
    return driver_says_capturing(device_, raw_);
}

} // namespace gpumem
