#include "cli/escape.h"

#include "cli/format.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>

namespace gpumem::cli {
namespace {

struct Character {
    uint32_t code = 0;
    size_t size = 0; // 0 if the bytes are not UTF-8
};

Character decode_first(std::string_view text) {
    const auto lead = static_cast<uint8_t>(text.front());
    const auto size = static_cast<size_t>(std::countl_one(lead));
    if (size == 0) {
        return {lead, 1};
    }
    if (size == 1 || size > 4 || size > text.size()) {
        return {};
    }
    uint32_t code = lead & (0x7FU >> size);
    for (const char next : text.substr(1, size - 1)) {
        if ((next & 0xC0) != 0x80) {
            return {};
        }
        code = code << 6 | (next & 0x3F);
    }
    constexpr std::array<uint32_t, 5> lowest_of_size = {0, 0, 0x80, 0x800, 0x10000};
    const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
    if (code < lowest_of_size[size] || code > 0x10FFFF || is_surrogate) {
        return {};
    }
    return {code, size};
}

// The joiners U+200C and U+200D are left alone, since scripts and emoji need them.
bool is_hidden(uint32_t code) {
    constexpr std::array<std::pair<uint32_t, uint32_t>, 11> ranges = {{
        {0x00, 0x1F},       // controls
        {0x7F, 0x9F},       // controls
        {0xAD, 0xAD},       // soft hyphen
        {0x61C, 0x61C},     // Arabic letter mark
        {0x200B, 0x200B},   // zero-width space
        {0x200E, 0x200F},   // direction marks
        {0x2028, 0x202E},   // separators, embeddings and overrides
        {0x2060, 0x206F},   // invisible operators and isolates
        {0xFEFF, 0xFEFF},   // byte-order mark
        {0xFFF9, 0xFFFB},   // annotations
        {0xE0000, 0xE007F}, // tags
    }};
    return std::ranges::any_of(
        ranges, [&](const auto &range) { return code >= range.first && code <= range.second; });
}

std::string spell_out(uint32_t code) {
    std::array<char, 16> text{};
    std::snprintf(text.data(), text.size(), code < 0x80 ? "\\x%02x" : "\\u{%04x}", code);
    return text.data();
}

} // namespace

std::string escape_text(std::string_view text, Newlines newlines) {
    std::string escaped;
    while (!text.empty()) {
        const auto [code, size] = decode_first(text);
        const bool is_layout = newlines == Newlines::kept && (code == '\n' || code == '\t');
        if (size == 0) {
            escaped += "\\x" + format_hex(static_cast<uint8_t>(text.front()));
        } else if (is_hidden(code) && !is_layout) {
            escaped += spell_out(code);
        } else {
            escaped += text.substr(0, size);
        }
        text.remove_prefix(std::max<size_t>(size, 1));
    }
    return escaped;
}

std::string escape_html(std::string_view text, Newlines newlines) {
    std::string escaped;
    for (const char character : escape_text(text, newlines)) {
        if (std::string_view("<>&\"'").find(character) != std::string_view::npos) {
            escaped += "&#" + std::to_string(static_cast<int>(character)) + ";";
        } else {
            escaped += character;
        }
    }
    return escaped;
}

std::string format_json_string(std::string_view text) {
    std::string quoted = "\"";
    while (!text.empty()) {
        const auto [code, size] = decode_first(text);
        if (size == 0) {
            quoted += "\\\\x" + format_hex(static_cast<uint8_t>(text.front()));
        } else if (code == '"' || code == '\\') {
            quoted += {'\\', text.front()};
        } else if (is_hidden(code) && code <= 0xFFFF) {
            quoted += "\\u" + format_hex(static_cast<uint8_t>(code >> 8)) +
                      format_hex(static_cast<uint8_t>(code));
        } else {
            quoted += text.substr(0, size);
        }
        text.remove_prefix(std::max<size_t>(size, 1));
    }
    return quoted + '"';
}

} // namespace gpumem::cli
