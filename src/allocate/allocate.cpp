#include "allocate/allocate.h"

#include "allocate/guard.h"
#include "memory/growable_mapping.h"
#include "transfer/fill.h"

namespace gpumem {
namespace {

void check_max_size(uint64_t size, uint64_t max_size) {
    if (size > max_size || max_size >= Request::size_limit) {
        fail(GPUMEM_ERROR_OUT_OF_RANGE, "`max_size` is ", max_size,
             ": it must be at least the size, ", size, ", and less than ", Request::size_limit);
    }
}

/// `root` is hidden, and has the range that the view can grow to.
Ref<Buffer> view_at_fixed_address(const Ref<Buffer> &root, Arena &arena, uint64_t size) {
    const Range visible{root->range().begin, root->range().begin + size};
    root->fix_address();
    root->prepare_statistics_entry(arena);
    root->count_as(visible);
    return Buffer::view(root, visible, false);
}

} // namespace

Ref<Buffer> allocate_from(ContextMemory &context_memory, Pool &pool, Arena &arena,
                          const Request &request) {
    // A pause would have to unmap a guard's own addresses too, and could discard its margins.
    const bool is_guarded = diagnostics.guards() && pool.region() == nullptr && request.size != 0 &&
                            request.size < Request::size_limit;
    if (!is_guarded) {
        return Buffer::allocate(context_memory, pool, arena, request);
    }
    const auto capture = context_memory.streams().captures().notice_on(request.exposed_stream);
    return allocate_guarded(context_memory, pool, arena, request);
}

Ref<Buffer> allocate_growable(ContextMemory &context_memory, Arena &arena, Request request,
                              uint64_t max_size) {
    const uint64_t size = request.size;
    check_max_size(size, max_size);
    context_memory.device().require_alive();
    const auto capture = context_memory.streams().captures().notice_on(request.exposed_stream);
    // A region's pages are never mapped a second time, since a pause could then not release them.
    Ref<Buffer> root =
        arena.region() != nullptr
            ? Ref<Buffer>()
            : GrowableMapping::reserve(context_memory,
                                       {.label = request.label, .alignment = request.alignment},
                                       max_size);
    if (root) {
        const uint64_t begin = root->range().begin;
        root->set_view({begin, begin + max_size});
        root->growable_mapping()->grow(*root, arena, begin + size);
        watch_growable(*root, size);
    } else {
        request.size = max_size;
        request.hidden = true;
        root = allocate_from(context_memory, arena.pool(), arena, request);
    }
    return view_at_fixed_address(root, arena, size);
}

Ref<Buffer> allocate_on_own_pages(ContextMemory &context_memory, Arena &arena, Request request,
                                  uint64_t max_size, Stream *stream) {
    const uint64_t size = request.size;
    check_max_size(size, max_size);
    Pool &pool = arena.pool();
    const size_t page_index = max_size >= GrowableMapping::least_for_large_pages ? 1 : 0;
    const uint64_t page_size = pool.with_pages(
        [&](Pages *pages) { return pages != nullptr ? pages->page_size(page_index) : 0; });
    if (page_size == 0) {
        fail(GPUMEM_ERROR_UNSUPPORTED, "a buffer cannot have pages of its own in a pool of slabs");
    }
    request.size = align_up(max_size, page_size);
    request.alignment = std::max(request.alignment, page_size);
    request.largest_page = page_sizes[page_index];
    request.hidden = true;
    const Ref<Buffer> root = Buffer::allocate(context_memory, pool, arena, request);
    // Near a limit, a block can come from a larger page, or from a slab.
    const auto pages =
        pool.with_pages([&](Pages *store) { return store->pages_under(root->range()); });
    if (pages.empty() ||
        Range{pages.front().range.begin, pages.back().range.end} != root->range()) {
        fail(GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "out of device memory: ", root->describe(),
             " needs ", Bytes{request.size}, " in whole pages");
    }
    // The pages must be clean now, and not only after a replay.
    zero_new_buffer(*root, stream != nullptr && !stream->is_captured() ? stream : nullptr);
    root->set_view({root->address(), root->address() + max_size});
    return view_at_fixed_address(root, arena, size);
}

} // namespace gpumem
