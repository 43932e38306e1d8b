// Reads allocation traces: one event a line, `a ID BYTES` to allocate and `f ID` to free.
// docs/tool.md has the whole format.
#pragma once

#include "record/trace_error.h"
#include "record/trace_input.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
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

// Streams a trace, in memory that grows only with the blocks live at once. Every event that it
// gives is valid: an allocation's slot is empty, and a free's slot is in use.
class Reader {
public:
    // "-" is standard input. This and `next` throw Error.
    explicit Reader(const std::string &path) : input_(path) {}

    // Nothing once the trace has ended.
    std::optional<Event> next();

    // The slots of all the events so far are below this.
    size_t slot_count() const { return live_.size() + idle_slots_.size(); }

    // "NAME: line N", to start a message with.
    std::string locate(uint64_t line) const;

private:
    struct LiveBlock {
        size_t slot;
        uint64_t bytes;
        uint64_t line;
    };

    bool read_line();
    void check_is_text(int byte) const;
    Event parse(std::string_view operation, std::string_view rest);
    uint64_t take_number(std::string_view &rest, const char *role, const char *form) const;
    Event allocate(uint64_t id, uint64_t bytes);
    Event free(uint64_t id);
    [[noreturn]] void fail(const std::string &cause) const;

    Input input_;
    std::string text_; // the current line, less its comment
    uint64_t line_ = 0;
    bool after_carriage_return_ = false;
    std::unordered_map<uint64_t, LiveBlock> live_;
    std::vector<size_t> idle_slots_;
};

// A whole trace in memory, for code that times its replay.
struct Trace {
    std::vector<Event> events;
    size_t slot_count = 0;
};

Trace load(const std::string &path);

} // namespace gpumem::trace
