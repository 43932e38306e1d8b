// Makes any bytes safe to show, in a terminal, a page or JSON.
#pragma once

#include <string>
#include <string_view>

namespace gpumem::cli {

enum class Newlines : bool { spelled_out, kept };

// Valid UTF-8. Invalid bytes, and characters that are invisible or reorder their neighbours, are
// spelled out as \xHH or \u{HHHH}.
std::string escape_text(std::string_view text, Newlines newlines = Newlines::spelled_out);

// The same with no markup, for an element or a quoted attribute. At most five times as long.
std::string escape_html(std::string_view text, Newlines newlines = Newlines::spelled_out);

// With its quotes. Valid UTF-8 reads back unchanged, and an invalid byte as the four letters \xHH.
std::string format_json_string(std::string_view text);

} // namespace gpumem::cli
