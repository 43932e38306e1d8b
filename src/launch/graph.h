// A captured sequence of operations, ready to replay.
#pragma once

#include "launch/capture.h"

namespace gpumem {

class Graph {
public:
    static constexpr HandleType handle_type = HandleType::graph;

    Graph(AnyRef context, ContextMemory &context_memory, const CapturedGraph &captured,
          Capture::Contents contents);
    Graph(const Graph &) = delete;
    Graph &operator=(const Graph &) = delete;
    ~Graph();

    ContextMemory &context_memory() const noexcept { return context_memory_; }
    Device &device() const noexcept { return context_memory_.device(); }

    std::span<const Use> uses() const noexcept { return contents_.uses; }

    void launch(Stream &stream);

    /// Waits for its replays, then reports any fault.
    void wait(const Deadline &deadline) const { contents_.uses.back().wait(deadline); }

private:
    AnyRef context_;
    ContextMemory &context_memory_;
    Capture::Contents contents_; // the last use is of `replays_`
    PendingWork replays_;
    CUgraphExec executable_ = nullptr;
};

} // namespace gpumem
