#include "cli/format.h"

#include <array>
#include <cstdio>
#include <span>

namespace gpumem::cli {
namespace {

std::string format_scaled(uint64_t amount, double step, std::span<const char *const> units) {
    auto value = static_cast<double>(amount);
    size_t unit = 0;
    while (value >= step && unit + 1 < units.size()) {
        value /= step;
        ++unit;
    }
    std::array<char, 32> text{};
    std::snprintf(text.data(), text.size(), "%.*f %s", unit == 0 ? 0 : 2, value, units[unit]);
    return text.data();
}

} // namespace

std::string format_size(uint64_t bytes) {
    return format_scaled(bytes, 1024, std::array{"B", "KiB", "MiB", "GiB", "TiB"});
}

std::string format_count(uint64_t count) {
    std::string digits = std::to_string(count);
    for (size_t place = digits.size(); place > 3; place -= 3) {
        digits.insert(place - 3, 1, ',');
    }
    return digits;
}

std::string count_of(uint64_t count, const std::string &noun) {
    return format_count(count) + " " + noun + (count == 1 ? "" : "s");
}

std::string format_duration(uint64_t nanoseconds) {
    return format_scaled(nanoseconds, 1000, std::array{"ns", "µs", "ms", "s"});
}

std::string format_share(uint64_t part, uint64_t whole) {
    const double share = whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
    std::array<char, 32> text{};
    std::snprintf(text.data(), text.size(), "%.1f%%", 100 * share);
    return text.data();
}

std::string format_hex(uint8_t byte) {
    constexpr std::string_view digits = "0123456789abcdef";
    return {digits[byte / 16], digits[byte % 16]};
}

} // namespace gpumem::cli
