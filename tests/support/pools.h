// Helpers for tests of a pool's policy.
#pragma once

#include "support/objects.h"

namespace gpumem::testing {

constexpr std::uint64_t no_limit = UINT64_MAX;

// Reads GPUMEM_POOL, and does not start gpumem.
bool on_slabs();

using Pointer = Owned<void *, gpumem_pointer_free_async>;
Pointer make_pointer(gpumem_context_t context, std::size_t size, void *raw_stream);

Buffer make_labelled(gpumem_context_t context, std::size_t size, const std::string &label,
                     std::uint32_t kind = GPUMEM_MEMORY_DEVICE);

Region make_region(gpumem_context_t context, const char *name);

// The status of an allocation of device memory, which is freed at once.
gpumem_status_t try_to_allocate(gpumem_context_t context, std::size_t size);

std::uint64_t reserved_bytes_of(gpumem_context_t context);
std::uint64_t device_free_bytes(gpumem_context_t context);

struct LiveBlock {
    std::uint32_t kind;
    std::uintptr_t address;
    std::uint64_t size;
    std::string label;
};

// Also checks that the blocks come in the order of their addresses, and do not overlap.
std::vector<LiveBlock> snapshot_of(gpumem_context_t context,
                                   std::uint32_t kind = GPUMEM_MEMORY_DEVICE);

} // namespace gpumem::testing

#define NEEDS_PAGES()                                                                              \
    SKIP_UNLESS(!::gpumem::testing::on_slabs(), "needs mapped pages, and the pool uses slabs")
