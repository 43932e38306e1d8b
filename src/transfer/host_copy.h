// Copies within host memory.
#pragma once

#include <cstddef>

namespace gpumem {

using HostCopy = void (*)(void *destination, const void *source, size_t size) noexcept;

/// Writes past the caches where the processor can, so that the destination is never read first.
/// The ranges must not overlap.
void streaming_copy(void *destination, const void *source, size_t size) noexcept;

/// Like memmove, and for large sizes on several threads.
void copy_on_host(void *destination, const void *source, size_t size);

} // namespace gpumem
