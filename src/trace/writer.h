// Records the device pools' events for GPUMEM_TRACE. docs/tool.md has the format.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

/// Until `start`, and in a forked child, these do nothing. A failure to write ends the recording,
/// and is deferred.
namespace gpumem::trace_writer {

/// Throws IO.
void start(std::string path);

void name_stream(uint32_t stream, std::string_view label) noexcept;
/// Call after the memory is taken, and `free` before it is given back: the address is its id.
void allocate(uint64_t address, uint64_t size, uint32_t stream, const char *label) noexcept;
void free(uint64_t address) noexcept;
/// For a free that came too late in the exit to be carried out. It may be told more than once.
void note_skipped_free(uint64_t address) noexcept;
/// `change` wraps round for a release.
void change_reserved(uint64_t change) noexcept;
/// The process may not last, so from now on nothing is buffered.
void fault(std::string_view message) noexcept;

} // namespace gpumem::trace_writer
