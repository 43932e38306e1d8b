#include "allocate/allocate.h"

#include "allocate/guard.h"
#include "memory/growable_mapping.h"

namespace gpumem {

Ref<Buffer> allocate_from(ContextMemory &context_memory, Pool &pool, Arena &arena,
                          const Request &request) {
    const bool is_guarded =
        diagnostics.guards() && request.size != 0 && request.size < Request::size_limit;
    if (!is_guarded) {
        return Buffer::allocate(context_memory, pool, arena, request);
    }
    const auto capture = context_memory.streams().captures().notice_on(request.exposed_stream);
    return allocate_guarded(context_memory, pool, arena, request);
}

Ref<Buffer> allocate_growable(ContextMemory &context_memory, Arena &arena, Request request,
                              uint64_t max_size) {
    const uint64_t size = request.size;
    if (size > max_size || max_size >= Request::size_limit) {
        fail(GPUMEM_ERROR_OUT_OF_RANGE, "`max_size` is ", max_size,
             ": it must be at least the size, ", size, ", and less than ", Request::size_limit);
    }
    context_memory.device().require_alive();
    const auto capture = context_memory.streams().captures().notice_on(request.exposed_stream);
    Ref<Buffer> root = GrowableMapping::reserve(
        context_memory, {.label = request.label, .alignment = request.alignment}, max_size);
    if (root) {
        const uint64_t begin = root->range().begin;
        root->set_view({begin, begin + max_size});
        root->growable_mapping()->grow(*root, arena, begin + size);
        watch_growable(*root, size);
    } else {
        request.size = max_size;
        request.hidden = true;
        root =
            allocate_from(context_memory, context_memory.pool(MemoryKind::device), arena, request);
    }
    const Range visible{root->range().begin, root->range().begin + size};
    root->fix_address();
    root->prepare_statistics_entry(arena);
    root->count_as(visible);
    return Buffer::view(root, visible, false);
}

} // namespace gpumem
