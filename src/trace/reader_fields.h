// Takes the fields of a trace's line from left to right.
#pragma once

#include "trace/input_lines.h"

#include <cstdint>
#include <string>
#include <string_view>

namespace gpumem::trace {

// A field as a message shows it.
std::string quote_field(std::string_view field);

// A wrong field throws Error, which calls it by its `role`.
class Fields {
public:
    // The current line of `lines`.
    explicit Fields(const Lines &lines) : lines_(lines), rest_(lines.text()) {}

    // What the whole line should look like, for messages.
    void expect(const char *form) { form_ = form; }

    bool at_end();
    std::string_view take_word(); // empty if none is left
    uint64_t take_number(const char *role);
    void take_string(const char *role, size_t longest, std::string &out);
    void take_end();

private:
    char take_escape(const char *role);
    void require_more(const char *role);

    const Lines &lines_;
    std::string_view rest_;
    const char *form_ = "";
};

} // namespace gpumem::trace
