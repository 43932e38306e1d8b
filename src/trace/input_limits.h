// What a trace's reader enforces. The writer keeps to the lengths, which are in bytes.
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

// These bound the memory that reading takes. Large programs have some 100,000 blocks live.
constexpr size_t most_live_blocks = 4'000'000;
constexpr size_t most_live_labels = 1'000'000;
constexpr size_t most_stream_lines = 4'000'000;
// Of the distinct labels that are live, and apart from that, of all the streams' labels.
constexpr size_t most_label_bytes = size_t{128} * 1024 * 1024;

} // namespace gpumem::trace
