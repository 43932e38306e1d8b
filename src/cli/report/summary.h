// All that a report shows, gathered in one pass over a trace.
#pragma once

#include "cli/report/history.h"
#include "cli/report/tally.h"
#include "trace/reader.h"

namespace gpumem::cli {

// A place is a time in nanoseconds, or in a plain trace an event's number, from 1.
struct Summary {
    struct Fault {
        uint64_t place;
        uint64_t live_bytes;
        std::string message;
    };

    bool recorded = false; // false for a plain trace
    bool exited = false;
    uint64_t allocations = 0;
    uint64_t frees = 0;
    uint64_t last_place = 0;
    uint64_t peak_place = 0; // where the peak was first reached
    Amount peak;
    Amount live; // at the end
    uint64_t peak_reserved_bytes = 0;
    uint64_t fault_count = 0;
    std::vector<Fault> first_faults;
    History history;
    Tally labels;
    Tally streams;
    Tally sizes;
};

// Throws trace::Error.
Summary summarize(trace::Reader &reader);

// Such as "12.35 ms" or "event 1,234".
std::string describe_place(const Summary &summary, uint64_t place);

// A sentence on whether the blocks that were never freed are leaks.
const char *explain_leaks(const Summary &summary);

} // namespace gpumem::cli
