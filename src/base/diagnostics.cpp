#include "base/diagnostics.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/settings.h"

#include <cstdio>

namespace gpumem {

Diagnostics Diagnostics::from_environment() {
    const std::string debug = read_setting("GPUMEM_DEBUG").value_or("0");
    const bool is_serial = is_word(debug, "serial");
    if (!means_off(debug) && !means_on(debug) && !is_serial) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "GPUMEM_DEBUG must be on, off or serial, not \"", debug,
             "\"");
    }
    // A profiler sets this too, and must see the program as it is.
    const std::string tool = read_setting("NVTX_INJECTION64_PATH").value_or("");
    return {!means_off(debug), is_serial, tool.find("libsanitizer") != std::string::npos,
            !chosen_trace_path().empty()};
}

std::string chosen_trace_path() {
    const std::string choice = read_setting("GPUMEM_TRACE").value_or("off");
    if (means_off(choice)) {
        return {};
    }
    return means_on(choice) ? "gpumem-%p.trace" : choice;
}

void print_finding(std::string_view message) noexcept {
    const NoWriteSignals no_signals;
    static_cast<void>(
        std::fprintf(stderr, "gpumem: %.*s\n", static_cast<int>(message.size()), message.data()));
}

} // namespace gpumem
