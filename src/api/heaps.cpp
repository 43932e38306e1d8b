// Heaps that kernels allocate from.
#include "api/structs.h"
#include "context/allocation.h"
#include "heap/gather.h"
#include "transfer/host_transfer.h"

using namespace gpumem;
using namespace gpumem::api;

gpumem_status_t gpumem_heap_create(gpumem_context_t context, size_t size,
                                   const gpumem_heap_options_t *options, gpumem_heap_t *out) {
    return produce(out, [&] {
        const auto given = read_options(options, 0);
        const auto stream = given.stream == nullptr ? Ref<StreamHandle>() : find(given.stream);
        return open<gpumem_heap_t>(create_heap(find(context), stream, size, given.label));
    });
}

gpumem_status_t gpumem_heap_get_buffer(gpumem_heap_t heap, gpumem_buffer_t *out) {
    return produce(out, [&] {
        const Ref<Buffer> memory = find(heap)->memory();
        return open<gpumem_buffer_t>(Buffer::view(memory, memory->range(), true));
    });
}

gpumem_status_t gpumem_heap_get_stats(gpumem_heap_t heap, gpumem_heap_stats_t *out) {
    return produce_struct(out, [&] { return find(heap)->statistics(); });
}

gpumem_status_t gpumem_heap_reset(gpumem_heap_t heap, gpumem_stream_t stream) {
    return call([&] {
        const auto object = find(heap);
        object->reset(*ChosenStream(stream, object->context_memory().streams()));
    });
}

gpumem_status_t gpumem_heap_view_block(gpumem_heap_t heap, const void *block,
                                       gpumem_buffer_t *out) {
    return produce(
        out, [&] { return open<gpumem_buffer_t>(find(heap)->view_block(to_address(block))); });
}

gpumem_status_t gpumem_heap_read_block(gpumem_heap_t heap, const void *block, void *destination,
                                       size_t size) {
    return call([&] {
        require_bytes(destination, size, "destination");
        const Ref<Buffer> view = find(heap)->view_block(to_address(block));
        read(Part(*view, 0, size, "the block of the heap"), destination);
    });
}

gpumem_status_t gpumem_heap_release_block(gpumem_heap_t heap, const void *block) {
    return call([&] { find(heap)->release_block(to_address(block)); });
}

gpumem_status_t gpumem_heap_gather(gpumem_heap_t heap, gpumem_buffer_t blocks,
                                   const gpumem_gather_options_t *options,
                                   gpumem_buffer_t *out_bytes, gpumem_buffer_t *out_offsets) {
    if (out_offsets != nullptr) {
        *out_offsets = nullptr;
    }
    return produce(out_bytes, [&] {
        require(out_offsets, "out_offsets");
        const auto given = read_options(options, GPUMEM_GATHER_ALLOW_NULL);
        const MemoryKind kind = memory_kind_from(given.kind);
        const auto object = find(heap);
        Gathered results = gather(
            *object, *find(blocks), (given.flags & GPUMEM_GATHER_ALLOW_NULL) != 0,
            [&](uint64_t size) { return allocate_plainly(object->context_memory(), kind, size); });
        *out_offsets = open<gpumem_buffer_t>(std::move(results.offsets));
        return open<gpumem_buffer_t>(std::move(results.bytes));
    });
}

gpumem_status_t gpumem_heap_free(gpumem_heap_t heap) {
    return free_blocking(heap);
}

gpumem_status_t gpumem_heap_free_async(gpumem_heap_t heap) {
    return free_async(heap);
}
