#include "trace/reader.h"

#include "trace/reader_fields.h"

namespace gpumem::trace {
namespace {

constexpr std::string_view version_word = "gpumem-trace";

} // namespace

std::optional<Event> Reader::next() {
    while (const Record *record = next_record()) {
        if (record->kind == Record::Kind::block) {
            return record->event;
        }
    }
    return std::nullopt;
}

const Record *Reader::next_record() {
    while (lines_.advance()) {
        Fields fields(lines_);
        const std::string_view operation = fields.take_word();
        if (operation.empty()) {
            continue;
        }
        // Even a line that looks whole may have lost the last digits of a number.
        if (versioned_ && !lines_.has_line_end()) {
            warning_ = locate(lines_.number()) + ": dropped, since it has no line end: the trace " +
                       "was cut short";
            break;
        }
        if (operation == version_word) {
            parse_version(fields);
            continue;
        }
        started_ = true;
        record_.line = lines_.number();
        record_.text.clear();
        if (versioned_) {
            parse_versioned(operation, fields);
        } else {
            parse_plain(operation, fields);
        }
        return &record_;
    }
    return nullptr;
}

void Reader::parse_version(Fields &fields) {
    if (started_) {
        lines_.fail("a version line must come first: recorded traces cannot be joined");
    }
    fields.expect("'gpumem-trace 1'");
    if (const uint64_t version = fields.take_number("version"); version != 1) {
        lines_.fail("the trace has version " + std::to_string(version) +
                    ", and this gpumem reads version 1");
    }
    fields.take_end();
    started_ = true;
    versioned_ = true;
    lines_.allow_strings();
}

void Reader::parse_plain(std::string_view operation, Fields &fields) {
    const bool allocates = operation == "a";
    if (!allocates && operation != "f") {
        lines_.fail("unknown operation " + quote_field(operation) +
                    ": expected 'a ID BYTES' or 'f ID', since no 'gpumem-trace 1' came first");
    }
    fields.expect(allocates ? "'a ID BYTES', since no 'gpumem-trace 1' came first"
                            : "'f ID', since no 'gpumem-trace 1' came first");
    const uint64_t id = fields.take_number("id");
    const uint64_t bytes = allocates ? fields.take_number("size") : 0;
    fields.take_end();
    record_.event = allocates ? allocate(id, bytes) : free(id);
}

void Reader::parse_versioned(std::string_view operation, Fields &fields) {
    switch (operation.size() == 1 ? operation.front() : '?') {
    case 'a':
        parse_allocation(fields);
        break;
    case 'f': {
        fields.expect("'f ID TIME'");
        const uint64_t id = fields.take_number("id");
        take_time(fields);
        record_.kind = Record::Kind::block;
        record_.event = free(id);
        break;
    }
    case 'r':
        fields.expect("'r BYTES TIME'");
        record_.kind = Record::Kind::reserved;
        record_.reserved_bytes = fields.take_number("size");
        take_time(fields);
        break;
    case 's':
        parse_stream(fields);
        break;
    case 'x':
        fields.expect(R"('x TIME "MESSAGE"')");
        record_.kind = Record::Kind::fault;
        take_time(fields);
        fields.take_string("message", longest_message, record_.text);
        break;
    case 'e':
        fields.expect("'e TIME'");
        record_.kind = Record::Kind::exit;
        take_time(fields);
        break;
    default:
        lines_.fail("unknown operation " + quote_field(operation) +
                    ": expected a, f, r, s, x or e");
    }
    fields.take_end();
}

void Reader::parse_allocation(Fields &fields) {
    fields.expect(R"('a ID BYTES TIME STREAM ["LABEL"]')");
    const uint64_t id = fields.take_number("id");
    const uint64_t bytes = fields.take_number("size");
    take_time(fields);
    record_.stream = fields.take_number("stream");
    if (record_.stream != 0 && !named_streams_.contains(record_.stream)) {
        lines_.fail("unknown stream " + std::to_string(record_.stream) +
                    ": no 's' line has named it");
    }
    if (!fields.at_end()) {
        fields.take_string("label", longest_label, record_.text);
    }
    record_.kind = Record::Kind::block;
    record_.event = allocate(id, bytes);
}

void Reader::parse_stream(Fields &fields) {
    fields.expect(R"('s STREAM "LABEL"')");
    record_.kind = Record::Kind::stream;
    record_.stream = fields.take_number("stream");
    fields.take_string("label", longest_label, record_.text);
    named_streams_.insert(record_.stream);
    if (++stream_lines_ > most_stream_lines) {
        lines_.fail("too many streams are named: over " + std::to_string(most_stream_lines));
    }
    stream_label_bytes_ += record_.text.size();
    if (stream_label_bytes_ > most_label_bytes) {
        lines_.fail("the streams' labels are too long in all: over " +
                    std::to_string(most_label_bytes) + " bytes");
    }
}

void Reader::take_time(Fields &fields) {
    const uint64_t time = fields.take_number("time");
    if (time < record_.time) {
        lines_.fail("time " + std::to_string(time) + " is before " + std::to_string(record_.time) +
                    ", that of an earlier line");
    }
    record_.time = time;
}

Event Reader::allocate(uint64_t id, uint64_t bytes) {
    const size_t slot = idle_slots_.empty() ? live_.size() : idle_slots_.back();
    if (const LiveBlock *block = live_.find(id)) {
        lines_.fail("id " + std::to_string(id) + " is already live: it was allocated on line " +
                    std::to_string(block->line));
    }
    if (live_.size() == most_live_blocks) {
        lines_.fail("too many blocks are live: over " + std::to_string(most_live_blocks));
    }
    live_.insert({id, slot, bytes, lines_.number()});
    if (!idle_slots_.empty()) {
        idle_slots_.pop_back();
    }
    return {Operation::allocate, slot, bytes, id, lines_.number()};
}

Event Reader::free(uint64_t id) {
    const LiveBlock *found = live_.find(id);
    if (found == nullptr) {
        lines_.fail("free of unknown id " + std::to_string(id) +
                    ": never allocated, or already freed");
    }
    const LiveBlock block = *found;
    idle_slots_.push_back(block.slot);
    live_.erase(id);
    return {Operation::free, block.slot, block.bytes, id, lines_.number()};
}

Trace load(const std::string &path) {
    Reader reader(path);
    Trace trace;
    while (const std::optional<Event> event = reader.next()) {
        trace.events.push_back(*event);
    }
    trace.slot_count = reader.slot_count();
    return trace;
}

} // namespace gpumem::trace
