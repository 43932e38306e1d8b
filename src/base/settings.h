// Settings that fail with the library's errors when they cannot be read.
#pragma once

#include "base/setting_text.h"

namespace gpumem {

/// As `read_size`.
uint64_t parse_size(std::string_view input, uint64_t whole);

/// The same for the value of the variable `name`, which an error names.
uint64_t parse_size_setting(const char *name, std::string_view value, uint64_t whole);

} // namespace gpumem
