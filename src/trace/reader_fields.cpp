#include "trace/reader_fields.h"

#include <charconv>

namespace gpumem::trace {
namespace {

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

// Bytes outside ASCII are spelled out, since a no-break space would otherwise look like a space.
std::string quote_field(std::string_view field) {
    constexpr size_t longest_shown = 40;
    constexpr std::string_view digits = "0123456789ABCDEF";
    std::string quoted = "'";
    for (const char character : field.substr(0, longest_shown)) {
        const auto byte = static_cast<unsigned char>(character);
        if (byte >= ' ' && byte < 0x7F) {
            quoted += character;
        } else {
            quoted += {'\\', 'x', digits[byte / 16], digits[byte % 16]};
        }
    }
    return quoted + (field.size() > longest_shown ? "...'" : "'");
}

bool Fields::at_end() {
    while (!rest_.empty() && is_blank(rest_.front())) {
        rest_.remove_prefix(1);
    }
    return rest_.empty();
}

std::string_view Fields::take_word() {
    if (at_end()) {
        return {};
    }
    size_t size = 1;
    while (size < rest_.size() && !is_blank(rest_[size])) {
        ++size;
    }
    const std::string_view word = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return word;
}

uint64_t Fields::take_number(const char *role) {
    require_more(role);
    uint64_t number = 0;
    const auto [stop, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    const auto size = static_cast<size_t>(stop - rest_.data());
    if (error != std::errc() || (size != rest_.size() && !is_blank(*stop))) {
        const std::string_view field = take_word();
        lines_.fail(std::string(role) + " " + quote_field(field) + " " + why_not_a_number(field));
    }
    rest_.remove_prefix(size);
    return number;
}

void Fields::take_string(const char *role, size_t longest, std::string &out) {
    require_more(role);
    if (!rest_.starts_with('"')) {
        lines_.fail(std::string(role) + " " + quote_field(take_word()) +
                    " is not in double quotes: expected " + form_);
    }
    rest_.remove_prefix(1);
    out.clear();
    for (;;) {
        size_t size = 0;
        while (size < rest_.size() && rest_[size] != '"' && rest_[size] != '\\') {
            ++size;
        }
        if (size == rest_.size()) {
            lines_.fail(std::string("the ") + role + " has no closing quote");
        }
        out += rest_.substr(0, size);
        rest_.remove_prefix(size);
        if (rest_.starts_with('"')) {
            break;
        }
        out += take_escape(role);
    }
    rest_.remove_prefix(1);
    if (out.size() > longest) {
        lines_.fail(std::string("the ") + role + " is too long: over " + std::to_string(longest) +
                    " bytes");
    }
}

void Fields::take_end() {
    if (!at_end()) {
        lines_.fail("extra field " + quote_field(take_word()) + ": expected " + form_);
    }
}

char Fields::take_escape(const char *role) {
    const std::string_view escape = rest_.substr(0, rest_.starts_with("\\x") ? 4 : 2);
    rest_.remove_prefix(escape.size());
    if (escape == "\\\\" || escape == "\\\"") {
        return escape[1];
    }
    uint8_t byte = 0;
    const char *end = escape.data() + escape.size();
    if (escape.size() != 4 || std::from_chars(escape.data() + 2, end, byte, 16).ptr != end) {
        lines_.fail("unknown escape " + quote_field(escape) + " in the " + role +
                    R"(: expected \\, \" or \xHH)");
    }
    return static_cast<char>(byte);
}

void Fields::require_more(const char *role) {
    if (at_end()) {
        lines_.fail(std::string("missing ") + role + ": expected " + form_);
    }
}

} // namespace gpumem::trace
