// Reads allocation traces, plain or as GPUMEM_TRACE records them. docs/tool.md has both formats.
#pragma once

#include "trace/input_error.h"
#include "trace/input_limits.h"
#include "trace/input_lines.h"
#include "trace/reader_blocks.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

namespace gpumem::trace {

enum class Operation : uint8_t { allocate, free };

struct Event {
    Operation operation;
    // Stands for the block while it lives, and is reused after its free. Slots count up from 0 and
    // are never more than the blocks live at once, so they can index an array whatever the ids are.
    size_t slot;
    uint64_t bytes; // the block's size, in a free too
    uint64_t id;    // as written in the trace
    uint64_t line;  // from 1
};

// Any line of a trace. A plain trace has only blocks, with no time, stream or label.
struct Record {
    enum class Kind : uint8_t { block, reserved, stream, fault, exit };

    Kind kind = Kind::block;
    uint64_t line = 0;
    uint64_t time = 0;           // nanoseconds; it never decreases
    Event event{};               // of a block
    uint64_t reserved_bytes = 0; // of `reserved`
    uint64_t stream = 0;         // of an allocation, or the one that is named
    std::string text;            // a label or a fault's message, in any encoding
};

class Fields;

// Streams a trace, in memory that grows only with the streams and the blocks live at once. Every
// event that it gives is valid: an allocation's slot is empty, and a free's slot is in use.
class Reader {
public:
    // "-" is standard input. This, `next` and `next_record` throw Error.
    explicit Reader(const std::string &path) : lines_(path) {}

    // The next allocation or free. Nothing once the trace has ended.
    std::optional<Event> next();

    // The next line of any kind, valid until the next call. Null once the trace has ended.
    const Record *next_record();

    // Known once a record has been asked for.
    bool is_versioned() const { return versioned_; }

    // Once the trace has ended, says that its last line was dropped. Otherwise empty.
    const std::string &warning() const { return warning_; }

    // The slots of all the events so far are below this.
    size_t slot_count() const { return live_.size() + idle_slots_.size(); }

    // "NAME: line N", to start a message with.
    std::string locate(uint64_t line) const { return lines_.locate(line); }

private:
    void parse_version(Fields &fields);
    void parse_plain(std::string_view operation, Fields &fields);
    void parse_versioned(std::string_view operation, Fields &fields);
    void parse_allocation(Fields &fields);
    void parse_stream(Fields &fields);
    void take_time(Fields &fields);
    Event allocate(uint64_t id, uint64_t bytes);
    Event free(uint64_t id);

    Lines lines_;
    Record record_;
    bool started_ = false;
    bool versioned_ = false;
    std::string warning_;
    std::unordered_set<uint64_t> named_streams_;
    size_t stream_lines_ = 0;
    size_t stream_label_bytes_ = 0;
    LiveBlocks live_;
    std::vector<size_t> idle_slots_;
};

// A whole trace in memory, for code that times its replay.
struct Trace {
    std::vector<Event> events;
    size_t slot_count = 0;
};

Trace load(const std::string &path);

} // namespace gpumem::trace
