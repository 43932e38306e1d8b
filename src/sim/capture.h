// Stream capture: recording work into a graph, and the calls that ruin a capture.
#pragma once

#include "sim/operation.h"

#include <set>

namespace gpumem::sim {

struct Capture;
struct Stream;

// A place in a capture: where a capturing stream has got to, or where an event was recorded.
struct CapturePoint {
    std::shared_ptr<Capture> capture;
    std::set<std::size_t> nodes; // those of the graph that come just before it

    // Whether it is in a capture that has not ended.
    bool is_open() const;

    // If it is open, ruins the capture and fails with `code`.
    void forbid(CUresult code) const;

    // Adds a node after this point, and moves past it. Null work adds none.
    void record(WorkRef work);
};

// Makes a stream wait for a captured event, which draws the stream into that capture.
void join_capture(Stream &stream, const CapturePoint &event);

// For a stream that is being destroyed. Its capture cannot succeed any more.
void leave_capture(const Stream &stream);

// Each of these fails, and ruins the captures concerned, if its kind of call is not allowed now.
// Unsafe calls are those that the capture modes govern: queries, waits, allocations and frees.
void forbid_unsafe_call();
void forbid_during_any_capture(const Context &context);
void forbid_legacy_stream_during_capture(const Context &context);

// Ends the context's captures.
void drop_captures(const Context &context);

} // namespace gpumem::sim
