// The lengths, in bytes, that a trace's writer keeps to and its reader enforces.
#pragma once

#include <cstddef>

namespace gpumem::trace {

// Before escaping.
constexpr size_t longest_label = 1024;
constexpr size_t longest_message = size_t{64} * 1024;

// These are far more than any event needs. They bound what a file with no line ends can cost.
constexpr size_t longest_plain_line = 1024;
constexpr size_t longest_escape = 4;
constexpr size_t longest_recorded_line = longest_plain_line + longest_escape * longest_message;
constexpr size_t longest_comment = size_t{1024} * 1024;

} // namespace gpumem::trace
