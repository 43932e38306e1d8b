// Values as the tool prints them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gpumem::cli {

// Such as "512 B" or "12.35 GiB".
std::string format_size(uint64_t bytes);

// With its quotes.
std::string format_json_string(std::string_view text);

// Two lower-case digits.
std::string format_hex(uint8_t byte);

} // namespace gpumem::cli
