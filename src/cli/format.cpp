#include "cli/format.h"

#include <array>
#include <cstdio>

namespace gpumem::cli {

std::string format_size(uint64_t bytes) {
    constexpr std::array units = {"B", "KiB", "MiB", "GiB", "TiB"};
    auto value = static_cast<double>(bytes);
    size_t unit = 0;
    while (value >= 1024 && unit + 1 < units.size()) {
        value /= 1024;
        ++unit;
    }
    std::array<char, 32> text{};
    std::snprintf(text.data(), text.size(), "%.*f %s", unit == 0 ? 0 : 2, value, units[unit]);
    return text.data();
}

std::string format_json_string(std::string_view text) {
    std::string quoted = "\"";
    for (const char character : text) {
        const auto byte = static_cast<uint8_t>(character);
        if (character == '"' || character == '\\') {
            quoted += {'\\', character};
        } else if (byte < ' ') {
            quoted += "\\u00" + format_hex(byte);
        } else {
            quoted += character;
        }
    }
    return quoted + '"';
}

std::string format_hex(uint8_t byte) {
    constexpr std::string_view digits = "0123456789abcdef";
    return {digits[byte / 16], digits[byte % 16]};
}

} // namespace gpumem::cli
