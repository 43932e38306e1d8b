#include "base/text.h"

#include <array>
#include <charconv>

namespace gpumem {

void append(std::string &out, std::string_view part) {
    out += part;
}

void append(std::string &out, Hex part) {
    std::array<char, 16> digits{};
    const auto written = std::to_chars(digits.begin(), digits.end(), part.value, 16);
    out += "0x";
    out.append(digits.begin(), written.ptr);
}

void append(std::string &out, Bytes part) {
    out += text(part.value, part.value == 1 ? " byte" : " bytes");
    if (part.value < (1U << 20)) {
        return;
    }
    const bool gibibytes = part.value >= (1U << 30);
    const uint64_t tenths = ((part.value >> (gibibytes ? 20 : 10)) * 10 + 512) >> 10;
    out += text(" (", tenths / 10, ".", tenths % 10, gibibytes ? " GiB)" : " MiB)");
}

} // namespace gpumem
