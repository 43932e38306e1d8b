// Streams: the three kinds of handle, and the legacy stream's implicit ordering.
#pragma once

#include "sim/capture.h"
#include "sim/scheduler.h"

namespace gpumem::sim {

struct Stream {
    Stream(const Context &owner, bool blocking);

    const Context &context() const { return queue->context; }

    std::shared_ptr<Queue> queue = std::make_shared<Queue>();
    bool is_legacy = false;
    int priority = least_priority;
    CapturePoint captured; // where its next work goes, while it is capturing
    Counted counted;
};

// Fails for a stale handle, or after a fault. The built-in streams are the current context's.
Stream &stream_for(CUstream handle);

// The same, for the calls that queue a copy or a kernel: they always need a current context.
Stream &stream_for_work(CUstream handle);

// Queues work, or a marker if it is null. A capturing stream records it, and returns null.
OperationRef submit(Stream &stream, WorkRef work, const OperationRef &after = nullptr);

// The operation that a query or a wait of the whole stream is about. Null if there is none.
OperationRef end_of(Stream &stream);

// All the work that is queued in the context from now on waits for `marker`, which may be null.
void hold_back_context(const Context &context, const OperationRef &marker);

void drop_streams(const Context &context);

} // namespace gpumem::sim
