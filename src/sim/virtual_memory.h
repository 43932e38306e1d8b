// Reservations, pages and mappings. They belong to no context, and outlast its faults and resets.
#pragma once

namespace gpumem::sim {

void reset_virtual_memory();

} // namespace gpumem::sim
