#include "context/pointer_allocation.h"

namespace gpumem {

uint64_t allocate_pointer(Handle context, const PointerRequest &request) {
    const Ref<ContextHandle> handle = HandleTable<ContextHandle>::find(context);
    Pointers &pointers = handle->context().pointers();
    Arena *arena = pointers.arena_for(request);
    return arena == nullptr ? 0 : pointers.allocate(*arena, request);
}

} // namespace gpumem
