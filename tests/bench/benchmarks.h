// The benchmarks, by subject. docs/performance.md says what each one measures.
#pragma once

#include "harness.h"

namespace bench {

void allocation(Harness &harness);
void launches(Harness &harness);
void replays(Harness &harness, const std::string &trace_folder);

} // namespace bench
