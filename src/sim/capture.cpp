#include "sim/capture.h"

#include "sim/api.h"
#include "sim/calling_thread.h"
#include "sim/graph.h"
#include "sim/stream.h"

#include <algorithm>

namespace gpumem::sim {

struct Capture {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    std::uint64_t thread = 0;
    std::uint64_t origin = 0; // the id of the queue whose stream began it
    bool has_blocking_stream = false;
    bool ruined = false;
    bool ended = false;
    Graph graph;
};

namespace {

struct Captures {
    std::vector<std::shared_ptr<Capture>> open;
};

Captures &captures() {
    return immortal<Captures>();
}

template <typename Predicate>
void forbid_if(CUresult code, Predicate is_affected) {
    bool allowed = true;
    for (const std::shared_ptr<Capture> &capture : captures().open) {
        if (is_affected(*capture)) {
            capture->ruined = true;
            allowed = false;
        }
    }
    require(allowed, code);
}

bool blocks_legacy_stream(const Capture &capture, const Context &context) {
    return capture.has_blocking_stream && capture.graph.context.id == context.id;
}

Graph end_capture(const std::shared_ptr<Capture> &capture) {
    capture->ended = true;
    std::erase(captures().open, capture);
    return std::exchange(capture->graph, {});
}

// Whether every node comes before `end`.
bool is_joined(const Graph &graph, const std::set<std::size_t> &end) {
    std::set<std::size_t> followed = end;
    for (const Graph::Node &node : graph.nodes) {
        followed.insert(node.dependencies.begin(), node.dependencies.end());
    }
    return followed.size() == graph.nodes.size();
}

void require_valid(CUstreamCaptureMode mode) {
    require(mode == CU_STREAM_CAPTURE_MODE_GLOBAL || mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL ||
            mode == CU_STREAM_CAPTURE_MODE_RELAXED);
}

} // namespace

bool CapturePoint::is_open() const {
    return capture && !capture->ended;
}

void CapturePoint::forbid(CUresult code) const {
    if (is_open()) {
        capture->ruined = true;
        throw Failure{code};
    }
}

void CapturePoint::record(WorkRef work) {
    require(!capture->ruined, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (work) {
        capture->graph.nodes.push_back({std::move(work), nodes});
        nodes = {capture->graph.nodes.size() - 1};
    }
}

void join_capture(Stream &stream, const CapturePoint &event) {
    require(event.is_open());
    require(!event.capture->ruined, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (stream.is_legacy) {
        event.forbid(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
    if (!stream.captured.is_open()) {
        stream.captured = event;
        event.capture->has_blocking_stream |= stream.queue->blocking;
    } else if (stream.captured.capture == event.capture) {
        stream.captured.nodes.insert(event.nodes.begin(), event.nodes.end());
    } else {
        event.capture->ruined = true;
        stream.captured.forbid(CUDA_ERROR_STREAM_CAPTURE_MERGE);
    }
}

void leave_capture(const Stream &stream) {
    if (stream.captured.is_open()) {
        stream.captured.capture->ruined = true;
        if (stream.captured.capture->origin == stream.queue->id) {
            end_capture(stream.captured.capture);
        }
    }
}

void forbid_unsafe_call() {
    forbid_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](const Capture &capture) {
        const CallingThread &thread = calling_thread();
        if (capture.thread == thread.id) {
            return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                   thread.capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        }
        return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
               thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    });
}

void forbid_during_any_capture(const Context &context) {
    forbid_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
              [&](const Capture &capture) { return capture.graph.context.id == context.id; });
}

void forbid_legacy_stream_during_capture(const Context &context) {
    forbid_if(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
              [&](const Capture &capture) { return blocks_legacy_stream(capture, context); });
}

void drop_captures(const Context &context) {
    for (const std::shared_ptr<Capture> &capture : std::vector(captures().open)) {
        if (capture->graph.context.id == context.id) {
            end_capture(capture);
        }
    }
}

CUresult api::cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    require_valid(output(mode));
    std::swap(*mode, calling_thread().capture_mode);
    return CUDA_SUCCESS;
}

CUresult api::cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    Stream &stream = stream_for(handle);
    require_valid(mode);
    require(!stream.is_legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!stream.captured.is_open(), CUDA_ERROR_ILLEGAL_STATE);

    auto capture = std::make_shared<Capture>();
    capture->mode = mode;
    capture->thread = calling_thread().id;
    capture->origin = stream.queue->id;
    capture->has_blocking_stream = stream.queue->blocking;
    capture->graph.context = stream.context();
    captures().open.push_back(capture);
    stream.captured = {capture, {}};
    return CUDA_SUCCESS;
}

CUresult api::cuStreamEndCapture(CUstream handle, CUgraph *graph) {
    const Stream &stream = stream_for(handle);
    output(graph) = nullptr;
    require(stream.captured.is_open(), CUDA_ERROR_ILLEGAL_STATE);
    const std::shared_ptr<Capture> &capture = stream.captured.capture;
    if (capture->origin != stream.queue->id) {
        stream.captured.forbid(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    }

    Graph recorded = end_capture(capture);
    require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                capture->thread == calling_thread().id,
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    require(!capture->ruined, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    require(is_joined(recorded, stream.captured.nodes), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    *graph = add_graph(std::move(recorded));
    return CUDA_SUCCESS;
}

CUresult api::cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    const Stream &stream = stream_for(handle);
    if (stream.is_legacy) {
        for (const std::shared_ptr<Capture> &capture : captures().open) {
            require(!blocks_legacy_stream(*capture, stream.context()),
                    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        }
    }
    output(status) = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream.captured.is_open()) {
        *status = stream.captured.capture->ruined ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                  : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    }
    return CUDA_SUCCESS;
}

} // namespace gpumem::sim
