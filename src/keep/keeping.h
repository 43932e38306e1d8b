// Gives memory to the keeper, and takes it back.
#pragma once

#include "keep/state.h"

#include <functional>

namespace gpumem::keep {

struct Item {
    Ref<Buffer> buffer; // or else the next two
    uint64_t address = 0;
    Range part;                  // from that address
    const char *label = nullptr; // null is the buffer's own
    std::string_view metadata;
};

// In these, `context` keeps `context_memory` alive.

Ref<State> keep_state(const AnyRef &context, ContextMemory &context_memory, const char *name,
                      std::span<const Item> items, Entry entry);
/// With no marks. False if there is no keeper.
bool keep_buffer(const Ref<Buffer> &buffer, const char *name, std::string_view metadata);

/// Empty if nothing has that name.
Ref<State> recover_state(const AnyRef &context, ContextMemory &context_memory, const char *name,
                         uint64_t timeout_ns);

void discard(const char *name);
void list_kept(const std::function<void(const gpumem_kept_info_t &)> &visit);

} // namespace gpumem::keep
