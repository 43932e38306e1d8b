// How many processors this process may keep busy.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace gpumem {

/// The process's affinity, capped by its container's quota. At least 1.
uint32_t usable_processors();

/// The tightest CPU quota on the way up from the process's control group, in processors rounded
/// down. `root` is put before every path, for tests.
std::optional<uint32_t> processor_quota(const std::string &root);

/// Gives this thread the process's affinity, in place of that of the thread that started it.
void adopt_process_affinity() noexcept;

} // namespace gpumem
