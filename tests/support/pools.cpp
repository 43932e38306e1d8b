#include "support/pools.h"

#include <algorithm>
#include <cstdlib>

namespace gpumem::testing {

bool on_slabs() {
    const char *pool = std::getenv("GPUMEM_POOL");
    return pool != nullptr && std::string(pool) == "slabs";
}

Pointer make_pointer(gpumem_context_t context, std::size_t size, void *raw_stream) {
    Pointer pointer;
    REQUIRE_OK(gpumem_pointer_alloc(context, size, raw_stream, pointer.out()));
    return pointer;
}

Buffer make_labelled(gpumem_context_t context, std::size_t size, const std::string &label,
                     std::uint32_t kind) {
    auto options = sized<gpumem_buffer_options_t>();
    options.kind = kind;
    options.label = label.c_str();
    Buffer buffer;
    REQUIRE_OK(gpumem_buffer_alloc(context, size, &options, buffer.out()));
    return buffer;
}

Region make_region(gpumem_context_t context, const char *name) {
    Region region;
    REQUIRE_OK(gpumem_context_get_region(context, name, region.out()));
    return region;
}

gpumem_status_t try_to_allocate(gpumem_context_t context, std::size_t size) {
    return gpumem_buffer_alloc(context, size, nullptr, Buffer().out());
}

std::uint64_t reserved_bytes_of(gpumem_context_t context) {
    return stats_of(context).reserved_bytes;
}

std::uint64_t device_free_bytes(gpumem_context_t context) {
    std::uint64_t free_bytes = 0;
    std::uint64_t total_bytes = 0;
    REQUIRE_OK(gpumem_context_get_device_memory(context, &free_bytes, &total_bytes));
    return free_bytes;
}

std::vector<LiveBlock> snapshot_of(gpumem_context_t context, std::uint32_t kind) {
    const auto collect = [](void *list, const gpumem_block_info_t *block) {
        static_cast<std::vector<LiveBlock> *>(list)->push_back(
            {block->kind, reinterpret_cast<std::uintptr_t>(block->address), block->size,
             block->label});
    };
    std::vector<LiveBlock> blocks;
    REQUIRE_OK(gpumem_context_snapshot(context, kind, collect, &blocks));

    const auto reaches = [](const LiveBlock &first, const LiveBlock &second) {
        return first.address + first.size > second.address;
    };
    expect(std::adjacent_find(blocks.begin(), blocks.end(), reaches) == blocks.end(),
           "the snapshot's blocks overlap, or are out of order", OnFailure::carry_on);
    return blocks;
}

} // namespace gpumem::testing
