// The tool's commands. Each prints its result, or throws and prints none of it.
#pragma once

#include "cli/arguments.h"

namespace gpumem::cli {

void run_info(const Arguments &arguments);
void run_replay(const Arguments &arguments);
void run_report(const Arguments &arguments);
[[noreturn]] void run_program(const Arguments &arguments);
void run_rescue_helper();

} // namespace gpumem::cli
