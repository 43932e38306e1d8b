// Environment variables, and the sizes written in them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gpumem {

/// A variable's value. An empty one counts as unset, and a set-user-ID program sees none.
std::optional<std::string> read_setting(const char *name);

/// Reads "4096", "1.5 GiB", "512mb" or "80%" (of `whole`), rounding down to a byte.
uint64_t parse_size(std::string_view input, uint64_t whole);

/// A variable as a size. One that cannot be read is an error that names it.
std::optional<uint64_t> read_size_setting(const char *name, uint64_t whole);

} // namespace gpumem
