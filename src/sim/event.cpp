#include "sim/event.h"

#include "sim/api.h"
#include "sim/stream.h"

#include <unordered_map>

namespace gpumem::sim {
namespace {

struct Event {
    Context context;
    bool timed = false;
    Counted counted;

    // The last recording: at most one of these is set.
    OperationRef marker{};
    CapturePoint captured{};
};

using Events = std::unordered_map<CUevent, Event>;

Event &event_for(CUevent handle) {
    Event &event = look_up(immortal<Events>(), handle);
    event.context.require_healthy();
    return event;
}

// What a query or a wait by the host is about.
OperationRef marker_of(const Event &event) {
    event.captured.forbid(CUDA_ERROR_CAPTURED_EVENT);
    require(event.captured.capture == nullptr);
    forbid_unsafe_call();
    return event.marker;
}

} // namespace

void drop_events(const Context &context) {
    std::erase_if(immortal<Events>(),
                  [&](const auto &entry) { return entry.second.context.id == context.id; });
}

CUresult api::cuEventCreate(CUevent *handle, unsigned flags) {
    constexpr unsigned known =
        CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS;
    const Context context = current_context();
    const bool timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
    require(handle != nullptr && (flags & ~known) == 0);
    require(!timed || (flags & CU_EVENT_INTERPROCESS) == 0);

    Event event{context, timed, Counted(context.device->counts.events)};
    *handle = immortal<Events>().emplace(make_handle<CUevent>(), std::move(event)).first->first;
    return CUDA_SUCCESS;
}

CUresult api::cuEventDestroy(CUevent handle) {
    event_for(handle);
    immortal<Events>().erase(handle);
    return CUDA_SUCCESS;
}

CUresult api::cuEventRecord(CUevent handle, CUstream stream_handle) {
    Event &event = event_for(handle);
    Stream &stream = stream_for(stream_handle);
    require(event.context.id == stream.context().id, CUDA_ERROR_INVALID_HANDLE);

    const OperationRef marker = submit(stream, nullptr);
    event.marker = marker;
    event.captured = marker ? CapturePoint{} : stream.captured;
    return pace(marker);
}

CUresult api::cuCtxRecordEvent(CUcontext context_handle, CUevent handle) {
    const Context context =
        context_handle != nullptr ? context_for(context_handle) : current_context();
    Event &event = event_for(handle);
    require(event.context.id == context.id, CUDA_ERROR_INVALID_HANDLE);
    forbid_during_any_capture(context);

    const OperationRef marker = mark_context(context);
    event.marker = marker;
    event.captured = {};
    return pace(marker);
}

CUresult api::cuCtxWaitEvent(CUcontext context_handle, CUevent handle) {
    const Context context =
        context_handle != nullptr ? context_for(context_handle) : current_context();
    const Event &event = event_for(handle);
    event.captured.forbid(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    forbid_during_any_capture(context);
    hold_back_context(context, event.marker);
    return CUDA_SUCCESS;
}

CUresult api::cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
    Stream &stream = stream_for(stream_handle);
    const Event &event = event_for(handle);
    require(flags == CU_EVENT_WAIT_DEFAULT);

    if (event.captured.capture) {
        join_capture(stream, event.captured);
        return CUDA_SUCCESS;
    }
    if (!event.marker) {
        return CUDA_SUCCESS;
    }
    stream.captured.forbid(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    return pace(submit(stream, nullptr, event.marker));
}

CUresult api::cuEventQuery(CUevent handle) {
    return poll(marker_of(event_for(handle)));
}

CUresult api::cuEventSynchronize(CUevent handle) {
    return synchronize(marker_of(event_for(handle)));
}

CUresult api::cuEventElapsedTime(float *milliseconds, CUevent start_handle, CUevent end_handle) {
    require(milliseconds != nullptr);
    const Event &start_event = event_for(start_handle);
    const Event &end_event = event_for(end_handle);
    const OperationRef start = marker_of(start_event);
    const OperationRef end = marker_of(end_event);
    require(start && end && start_event.timed && end_event.timed &&
                start_event.context.id == end_event.context.id,
            CUDA_ERROR_INVALID_HANDLE);

    for (const CUresult state : {poll(start), poll(end)}) {
        if (state != CUDA_SUCCESS) {
            return state;
        }
    }
    *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
    return CUDA_SUCCESS;
}

} // namespace gpumem::sim
