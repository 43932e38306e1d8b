#include "sim/stream.h"

#include "sim/api.h"
#include "sim/calling_thread.h"

#include <algorithm>
#include <unordered_map>

namespace gpumem::sim {
namespace {

constexpr std::uint64_t any_thread = 0;

struct Streams {
    std::unordered_map<CUstream, Stream> created;
    // By context and thread. The legacy stream is that of `any_thread`.
    std::map<std::pair<std::uint64_t, std::uint64_t>, Stream> built_in;
    std::vector<CUstream> destroyed; // the addresses that no stream has now, latest last
    // By context: what all its later work waits for.
    std::map<std::uint64_t, std::vector<OperationRef>> barriers;
};

Streams &streams() {
    return immortal<Streams>();
}

// The driver gives a new stream the address of the last one destroyed, even if that has work left.
CUstream take_address() {
    std::vector<CUstream> &destroyed = streams().destroyed;
    if (destroyed.empty()) {
        return make_handle<CUstream>();
    }
    CUstream address = destroyed.back();
    destroyed.pop_back();
    return address;
}

Stream &built_in_stream(const Context &context, std::uint64_t thread) {
    Stream &stream =
        streams().built_in.try_emplace({context.id, thread}, context, true).first->second;
    stream.is_legacy = thread == any_thread;
    return stream;
}

// What the legacy stream has to wait for, and its queue does not wait for already.
std::vector<OperationRef> blocking_work_ahead_of(const Stream &legacy) {
    const OperationRef own = legacy.queue->last();
    std::vector<OperationRef> ahead;
    for (const auto &[id, queue] : busy_queues()) {
        if (queue->blocking && queue->context.id == legacy.context().id &&
            (!own || queue->last()->serial > own->serial)) {
            ahead.push_back(queue->last());
        }
    }
    return ahead;
}

std::vector<OperationRef> implicit_dependencies(const Stream &stream) {
    if (stream.is_legacy) {
        forbid_legacy_stream_during_capture(stream.context());
        return blocking_work_ahead_of(stream);
    }
    if (stream.queue->blocking) {
        if (OperationRef last = built_in_stream(stream.context(), any_thread).queue->last()) {
            return {std::move(last)};
        }
    }
    return {};
}

OperationRef end_for_host(CUstream handle) {
    OperationRef end = end_of(stream_for(handle));
    forbid_unsafe_call();
    return end;
}

} // namespace

Stream::Stream(const Context &owner, bool blocking) {
    queue->context = owner;
    queue->blocking = blocking;
}

Stream &stream_for(CUstream handle) {
    if (handle == nullptr || handle == CU_STREAM_LEGACY) {
        return built_in_stream(current_context(), any_thread);
    }
    if (handle == CU_STREAM_PER_THREAD) {
        return built_in_stream(current_context(), calling_thread().id);
    }
    Stream &stream = look_up(streams().created, handle);
    stream.context().require_healthy();
    return stream;
}

Stream &stream_for_work(CUstream handle) {
    current_context();
    return stream_for(handle);
}

OperationRef submit(Stream &stream, WorkRef work, const OperationRef &after) {
    if (stream.captured.is_open()) {
        stream.captured.record(std::move(work));
        return nullptr;
    }
    std::vector<OperationRef> dependencies = implicit_dependencies(stream);
    if (after && !after->done) {
        dependencies.push_back(after);
    }
    if (const auto found = streams().barriers.find(stream.context().id);
        found != streams().barriers.end()) {
        std::erase_if(found->second, [](const OperationRef &each) { return each->done; });
        std::ranges::copy(found->second, std::back_inserter(dependencies));
    }
    return append(stream.queue, std::move(work), std::move(dependencies));
}

void hold_back_context(const Context &context, const OperationRef &marker) {
    if (marker && !marker->done) {
        std::vector<OperationRef> &barriers = streams().barriers[context.id];
        std::erase_if(barriers, [&](const OperationRef &each) {
            return each->queue == marker->queue && each->serial <= marker->serial;
        });
        barriers.push_back(marker);
    }
}

OperationRef end_of(Stream &stream) {
    stream.captured.forbid(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (stream.is_legacy && !implicit_dependencies(stream).empty()) {
        submit(stream, nullptr);
    }
    return stream.queue->last();
}

void drop_streams(const Context &context) {
    const auto is_its = [&](const auto &entry) { return entry.second.context().id == context.id; };
    drop_captures(context);
    std::erase_if(streams().created, is_its);
    std::erase_if(streams().built_in, is_its);
    streams().barriers.erase(context.id);
}

CUresult api::cuStreamCreateWithPriority(CUstream *handle, unsigned flags, int priority) {
    const Context context = current_context();
    require(handle != nullptr && (flags & ~CU_STREAM_NON_BLOCKING) == 0);
    Stream stream(context, flags == CU_STREAM_DEFAULT);
    stream.priority = std::clamp(priority, greatest_priority, least_priority);
    stream.counted = Counted(context.device->counts.streams);
    *handle = streams().created.emplace(take_address(), std::move(stream)).first->first;
    return CUDA_SUCCESS;
}

CUresult api::cuStreamCreate(CUstream *handle, unsigned flags) {
    return api::cuStreamCreateWithPriority(handle, flags, least_priority);
}

CUresult api::cuStreamDestroy(CUstream handle) {
    const Stream &stream = look_up(streams().created, handle);
    stream.context().require_healthy();
    streams().destroyed.push_back(handle);
    leave_capture(stream);
    streams().created.erase(handle);
    return CUDA_SUCCESS;
}

CUresult api::cuStreamGetPriority(CUstream handle, int *priority) {
    output(priority) = stream_for(handle).priority;
    return CUDA_SUCCESS;
}

CUresult api::cuStreamGetFlags(CUstream handle, unsigned *flags) {
    output(flags) = stream_for(handle).queue->blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
    return CUDA_SUCCESS;
}

CUresult api::cuStreamGetCtx(CUstream handle, CUcontext *context) {
    output(context) = stream_for(handle).context().handle;
    return CUDA_SUCCESS;
}

CUresult api::cuStreamGetId(CUstream handle, unsigned long long *id) {
    const Stream &stream = stream_for(handle);
    stream.captured.forbid(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    output(id) = stream.queue->id;
    return CUDA_SUCCESS;
}

CUresult api::cuStreamQuery(CUstream handle) {
    return poll(end_for_host(handle));
}

CUresult api::cuStreamSynchronize(CUstream handle) {
    return synchronize(end_for_host(handle));
}

} // namespace gpumem::sim
