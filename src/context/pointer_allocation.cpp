#include "context/pointer_allocation.h"

namespace gpumem {

uint64_t allocate_pointer_in_general(Handle context, PointerRequest request) {
    const Ref<ContextHandle> handle = HandleTable<ContextHandle>::find(context);
    Pointers &pointers = handle->context().pointers();
    Arena *arena = pointers.arena_for(request, pointers.pool());
    if (arena == nullptr) {
        return 0;
    }
    const uint64_t key = RawStreams::key_of(StreamIdentity::name_of(request.stream), request.order);
    recent_shortcut(context, key).store(&handle->open_shortcut(*arena), std::memory_order_release);
    return pointers.allocate(*arena, request);
}

uint64_t allocate_private_in_general(Handle pool, PointerRequest request) {
    const Ref<PrivatePoolHandle> handle = HandleTable<PrivatePoolHandle>::find(pool);
    return handle->pointers().allocate_private(handle->pool(), request);
}

} // namespace gpumem
