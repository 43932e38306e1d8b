// The process's raw pointers, by address.
#pragma once

#include "base/address_table.h"
#include "base/immortal.h"
#include "pointer/ordered_free.h"
#include "pointer/pointer_request.h"
#include "pointer/private_part.h"

namespace gpumem {

struct LivePointer {
    LivePointer() = default;
    LivePointer(Pointers &pointers, const PointerRequest &request, Allocation block,
                PrivatePart *private_part, std::unique_ptr<OrderedFree> ending) noexcept
        : owner(&pointers), allocation(block), part(private_part), ordered_free(std::move(ending)),
          stream(request.stream), order(request.order), size(request.size) {}

    Pointers *owner = nullptr; // kept alive by the block
    Allocation allocation;
    PrivatePart *part = nullptr;               // null unless the block is a private pool's
    std::unique_ptr<OrderedFree> ordered_free; // null for a plain block that one stream uses
    CUstream stream = nullptr;
    PointerOrder order : 8 = PointerOrder::stream;
    uint64_t size : 56 = 0;
};

// With its address it fills one cache line of the table.
static_assert(sizeof(LivePointer) == 56);

inline AddressTable<LivePointer> &live_pointers() noexcept {
    static Immortal<AddressTable<LivePointer>> table;
    return *table;
}

} // namespace gpumem
