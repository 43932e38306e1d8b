// The report for a terminal.
#pragma once

#include "cli/report/summary.h"

namespace gpumem::cli {

std::string render_text(const Summary &summary, std::string_view trace_name);

} // namespace gpumem::cli
