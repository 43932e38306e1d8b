// The settings that make the library watch the program. They hold for the whole process.
#pragma once

#include <string>

namespace gpumem {

struct Diagnostics {
    bool debug = false;     // GPUMEM_DEBUG is on or serial
    bool serial = false;    // it is serial
    bool sanitizer = false; // compute-sanitizer is attached
    bool traces = false;

    /// Whether buffers get room around them.
    bool guards() const noexcept { return debug || sanitizer; }
    bool watches() const noexcept { return guards() || traces; }

    /// Throws for a value that it cannot read.
    static Diagnostics from_environment();
};

/// Set once, before the first context is made.
inline Diagnostics diagnostics;

/// The file that GPUMEM_TRACE asks for. Empty if there is to be no trace.
std::string chosen_trace_path();

/// Writes a line of "gpumem: " and `message` to standard error.
void print_finding(std::string_view message) noexcept;

} // namespace gpumem
