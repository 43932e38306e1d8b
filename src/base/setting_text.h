// How a setting is written. The library, the simulator and the tool share this one grammar, so it
// knows nothing of any of them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gpumem {

/// A variable's value, less the blanks around it. An empty one counts as unset, and a set-user-ID
/// program sees none.
std::optional<std::string> read_setting(const char *name);

// All of these ignore surrounding blanks and the case of letters.

bool is_word(std::string_view input, std::string_view word) noexcept;

/// "1", "on", "true", "yes" and the like.
bool means_on(std::string_view input) noexcept;
/// "0", "off", "false", "no", "none" and the like.
bool means_off(std::string_view input) noexcept;
/// "unlimited", or any word for off but "0", which is a limit that allows nothing.
bool means_no_limit(std::string_view input) noexcept;

/// A whole number in decimal digits. Nothing if it is not one, or is above `most`.
std::optional<uint64_t> read_count(std::string_view input, uint64_t most) noexcept;

struct SizeReading {
    uint64_t bytes = 0;
    std::string problem; // empty if the text is a size
};

/// Reads "4096", "1.5 GiB", "512mb" or "80%" (of `whole`), rounding down to a byte.
SizeReading read_size(std::string_view input, uint64_t whole);

} // namespace gpumem
