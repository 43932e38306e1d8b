// Events.
#pragma once

#include "sim/context.h"

namespace gpumem::sim {

void drop_events(const Context &context);

} // namespace gpumem::sim
