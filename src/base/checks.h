// Whether the library checks its own invariants as it runs. The sanitizer builds do.
#pragma once

namespace gpumem {

#ifdef GPUMEM_CHECKS
inline constexpr bool has_checks = true;
#else
inline constexpr bool has_checks = false;
#endif

} // namespace gpumem
