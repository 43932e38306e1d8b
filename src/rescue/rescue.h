// Reads memory after a fault.
#pragma once

#include "memory/buffer.h"
#include "region/regions.h"

#include <functional>

namespace gpumem::rescue {

struct Item {
    Ref<Buffer> buffer; // empty for a bare address
    Range range;
    void *destination = nullptr;
    const char *path = nullptr;

    // The results. An item that comes with an error is left alone.
    Error error;
    uint32_t state = GPUMEM_RESCUED_NOTHING;

    bool has_failed() const noexcept { return error.status() != GPUMEM_SUCCESS; }
};

/// All the process's contexts, kept alive.
struct Contexts {
    std::vector<ContextMemory *> memories;
    std::vector<Regions *> regions;
    /// Gives back what can be spared on a device, before a helper starts there.
    std::function<void(const Device &)> make_room;
};

/// Fails as a rescue from the device pool would, where that can be told without a helper.
void require_available(ContextMemory &context_memory);

void run(std::span<Item> items, const Contexts &reachable, uint64_t timeout_ns);

} // namespace gpumem::rescue
