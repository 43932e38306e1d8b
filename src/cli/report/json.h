// The report for a program. docs/tool.md lists its fields.
#pragma once

#include "cli/report/summary.h"

namespace gpumem::cli {

std::string render_json(const Summary &summary, std::string_view trace_name);

} // namespace gpumem::cli
