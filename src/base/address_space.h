// The process's limit on addresses (RLIMIT_AS), which reservations for the GPU count towards.
#pragma once

#include <cstdint>

namespace gpumem {

/// The most addresses to hold for later use in one place: a sixteenth of those that the process has
/// left, so that the host keeps its share. UINT64_MAX if the process has no limit.
uint64_t address_allowance() noexcept;

} // namespace gpumem
