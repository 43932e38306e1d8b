// Sends the pages under some items to a helper in batches, and passes on the bytes that come back.
#pragma once

#include "rescue/helper.h"
#include "rescue/rescue.h"

namespace gpumem::rescue {

struct Source {
    Item *item; // not empty
    ContextMemory *context_memory;
    bool is_finished = false;
};

/// There is a source at least. It leaves the helper at rest.
/// An item's own failure goes into the item. The helper's is thrown.
void transfer_pages(Helper &helper, std::span<Source> sources);

[[noreturn]] void refuse_address(uint64_t address);

} // namespace gpumem::rescue
