// For GPUMEM_DEBUG: every live buffer with the place that allocated it, and the latest to be freed.
// What is live at exit is printed as leaked.
#pragma once

#include "base/range.h"

#include <memory>
#include <string>

namespace gpumem::buffer_registry {

/// How many frees are remembered.
inline constexpr size_t remembered_frees = 4096;

/// The buffer is live until the result is dropped.
std::shared_ptr<void> add(Range range, const char *label);

/// For a free that came too late in the exit to be carried out.
void note_skipped_free(uint64_t address) noexcept;

/// Such as `the freed buffer "x"`. Empty for an address that is in no buffer, nor just past one.
std::string describe_address(uint64_t address);

/// The call stack of a live buffer's allocation, a line for each frame. Empty if there is none.
std::string describe_origin(uint64_t address);

/// The latest few, as a list. Empty if there has been no free.
std::string describe_latest_frees();

} // namespace gpumem::buffer_registry
