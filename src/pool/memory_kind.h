// The kinds of memory. Each has a pool of its own.
#pragma once

#include "base/error.h"

namespace gpumem {

enum class MemoryKind : uint8_t {
    device = GPUMEM_MEMORY_DEVICE,
    pinned = GPUMEM_MEMORY_PINNED,
    managed = GPUMEM_MEMORY_MANAGED
};

inline MemoryKind memory_kind_from(uint32_t kind) {
    if (kind > GPUMEM_MEMORY_MANAGED) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "unknown memory kind ", kind);
    }
    return static_cast<MemoryKind>(kind);
}

inline const char *name_of(MemoryKind kind) noexcept {
    return kind == MemoryKind::device   ? "device"
           : kind == MemoryKind::pinned ? "pinned"
                                        : "managed";
}

} // namespace gpumem
