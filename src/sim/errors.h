// Facts about CUresult values.
#pragma once

namespace gpumem::sim {

// Whether the code is a fault, which lasts for the rest of the process.
bool is_sticky(int code);

} // namespace gpumem::sim
