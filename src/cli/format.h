// Values as the tool prints them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gpumem::cli {

// Such as "512 B" or "12.35 GiB".
std::string format_size(uint64_t bytes);

// Such as "1,234,567".
std::string format_count(uint64_t count);

// Such as "1 block" or "1,234 blocks".
std::string count_of(uint64_t count, const std::string &noun);

// Such as "850 ns" or "12.35 ms".
std::string format_duration(uint64_t nanoseconds);

// Such as "12.3%". Of a whole of 0, "0.0%".
std::string format_share(uint64_t part, uint64_t whole);

// Two lower-case digits.
std::string format_hex(uint8_t byte);

} // namespace gpumem::cli
