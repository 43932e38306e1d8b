// Builds messages from parts, without the cost and static state of iostreams.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

namespace gpumem {

/// A number shown in hexadecimal.
struct Hex {
    uint64_t value;
};

/// A size shown exactly, with a binary unit beside it when it is large.
struct Bytes {
    uint64_t value;
};

void append(std::string &out, std::string_view part);
void append(std::string &out, Hex part);
void append(std::string &out, Bytes part);

template <std::integral Number>
void append(std::string &out, Number part) {
    out += std::to_string(part);
}

template <typename... Parts>
std::string text(const Parts &...parts) {
    std::string out;
    (append(out, parts), ...);
    return out;
}

} // namespace gpumem
