// Many copies in one call.
#pragma once

#include "transfer/place.h"

namespace gpumem {

struct BatchEntry {
    Place destination;
    Place source;
    uint64_t size;
};

/// Runs `body`, and names the entry in any error.
template <typename Body>
void for_batch_entry(uint64_t index, Body &&body) {
    try {
        body();
    } catch (const Error &error) {
        throw error.prefixed(text("copy ", index, ": "));
    }
}

/// There is at least one entry. With a null stream, it blocks.
void copy_batch(std::span<const BatchEntry> entries, Stream *stream);

} // namespace gpumem
