#include "record/trace_reader.h"

#include <charconv>

namespace gpumem::trace {
namespace {

// Far more than any event needs. It bounds what a file with no line ends can cost.
constexpr size_t longest_line = 1024;
constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";

bool is_blank(int byte) {
    return byte == ' ' || byte == '\t' || byte == '\f' || byte == '\v';
}

// Removes the first field from `rest`. Empty if none is left.
std::string_view take_field(std::string_view &rest) {
    size_t start = 0;
    while (start < rest.size() && is_blank(rest[start])) {
        ++start;
    }
    size_t stop = start;
    while (stop < rest.size() && !is_blank(rest[stop])) {
        ++stop;
    }
    const std::string_view field = rest.substr(start, stop - start);
    rest.remove_prefix(stop);
    return field;
}

// Bytes outside ASCII are spelled out, since a no-break space would otherwise look like a space.
std::string quote(std::string_view field) {
    constexpr size_t longest_shown = 40;
    constexpr std::string_view digits = "0123456789ABCDEF";
    std::string quoted = "'";
    for (const char character : field.substr(0, longest_shown)) {
        const auto byte = static_cast<unsigned char>(character);
        if (byte < 0x7F) {
            quoted += character;
        } else {
            quoted += {'\\', 'x', digits[byte / 16], digits[byte % 16]};
        }
    }
    return quoted + (field.size() > longest_shown ? "...'" : "'");
}

bool is_all_digits(std::string_view text) {
    return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

const char *why_not_a_number(std::string_view field) {
    if (is_all_digits(field)) {
        return "overflows 64 bits";
    }
    if (field.starts_with('-') && is_all_digits(field.substr(1))) {
        return "is negative";
    }
    return "is not a whole number in decimal digits";
}

} // namespace

std::optional<Event> Reader::next() {
    while (read_line()) {
        std::string_view rest = text_;
        // On any line, because joining two files leaves the second one's mark in the middle.
        if (rest.starts_with(utf8_mark)) {
            rest.remove_prefix(utf8_mark.size());
        }
        const std::string_view operation = take_field(rest);
        if (!operation.empty()) {
            return parse(operation, rest);
        }
    }
    return std::nullopt;
}

std::string Reader::locate(uint64_t line) const {
    return input_.name() + ": line " + std::to_string(line);
}

bool Reader::read_line() {
    int byte = input_.get();
    if (byte == '\n' && after_carriage_return_) {
        byte = input_.get();
    }
    if (byte == Input::end) {
        return false;
    }
    ++line_;
    text_.clear();
    bool in_comment = false;
    for (; byte != '\n' && byte != '\r' && byte != Input::end; byte = input_.get()) {
        in_comment = in_comment || byte == '#';
        // A comment may hold anything but NUL, which shows that the file is not text.
        if (in_comment && byte != 0) {
            continue;
        }
        check_is_text(byte);
        if (text_.size() == longest_line) {
            fail("the line is too long: over " + std::to_string(longest_line) + " bytes");
        }
        text_ += static_cast<char>(byte);
    }
    after_carriage_return_ = byte == '\r';
    return true;
}

void Reader::check_is_text(int byte) const {
    if (byte >= ' ' || is_blank(byte)) {
        return;
    }
    if (text_.starts_with("\xFF\xFE") || text_.starts_with("\xFE\xFF")) {
        fail("the text is UTF-16 or UTF-32: save it as UTF-8");
    }
    fail(byte == 0 ? "a NUL byte: this is binary data or UTF-16, and a trace is UTF-8 text"
                   : "control character " + std::to_string(byte) +
                         ": this is binary data, and a trace is text, plain or gzipped");
}

Event Reader::parse(std::string_view operation, std::string_view rest) {
    const bool allocates = operation == "a";
    if (!allocates && operation != "f") {
        fail("unknown operation " + quote(operation) + ": expected 'a ID BYTES' or 'f ID'");
    }
    const char *form = allocates ? "'a ID BYTES'" : "'f ID'";
    const uint64_t id = take_number(rest, "id", form);
    const uint64_t bytes = allocates ? take_number(rest, "size", form) : 0;
    if (const std::string_view extra = take_field(rest); !extra.empty()) {
        fail("extra field " + quote(extra) + ": expected " + form);
    }
    return allocates ? allocate(id, bytes) : free(id);
}

uint64_t Reader::take_number(std::string_view &rest, const char *role, const char *form) const {
    const std::string_view field = take_field(rest);
    if (field.empty()) {
        fail(std::string("missing ") + role + ": expected " + form);
    }
    uint64_t number = 0;
    const auto [stop, error] = std::from_chars(field.data(), field.data() + field.size(), number);
    if (error != std::errc() || stop != field.data() + field.size()) {
        fail(std::string(role) + " " + quote(field) + " " + why_not_a_number(field));
    }
    return number;
}

Event Reader::allocate(uint64_t id, uint64_t bytes) {
    const size_t slot = idle_slots_.empty() ? live_.size() : idle_slots_.back();
    const auto [block, is_new] = live_.try_emplace(id, LiveBlock{slot, bytes, line_});
    if (!is_new) {
        fail("id " + std::to_string(id) + " is already live: it was allocated on line " +
             std::to_string(block->second.line));
    }
    if (!idle_slots_.empty()) {
        idle_slots_.pop_back();
    }
    return {Operation::allocate, slot, bytes, id, line_};
}

Event Reader::free(uint64_t id) {
    const auto found = live_.find(id);
    if (found == live_.end()) {
        fail("free of unknown id " + std::to_string(id) + ": never allocated, or already freed");
    }
    const LiveBlock block = found->second;
    idle_slots_.push_back(block.slot);
    live_.erase(found);
    return {Operation::free, block.slot, block.bytes, id, line_};
}

void Reader::fail(const std::string &cause) const {
    throw Error(locate(line_) + ": " + cause);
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
