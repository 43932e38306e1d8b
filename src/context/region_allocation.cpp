#include "context/region_allocation.h"

namespace gpumem {

void RegionHandle::open_shortcut(Arena &arena, uint64_t key) noexcept {
    using Table = HandleTable<RegionHandle>;
    const Handle handle = Table::handle_of(*this);
    // Either a racing free sees this and comes to the arena, or this sees the handle closed.
    has_opened_shortcuts_ = true;
    if (const std::lock_guard guard(arena.lock()); Table::find_unpinned(handle) != nullptr) {
        arena.open_shortcut(handle.bits);
    }
    recent_shortcut(handle, key).store(&arena.shortcut(), std::memory_order_release);
}

void RegionHandle::on_close() const noexcept {
    if (has_opened_shortcuts_) {
        const Handle handle = HandleTable<RegionHandle>::handle_of(*this);
        region_.part().arenas().for_each([&](Arena &each) { each.close_shortcut(handle.bits); });
    }
}

Arena &arena_in_region(Pool &part, const Ref<StreamHandle> &stream) {
    if (Arena *own = stream ? stream->arena_in(part) : nullptr) {
        return *own;
    }
    part.arenas().common().stream_key = key_of_common_arena;
    return part.arenas().common();
}

uint64_t allocate_region_pointer_in_general(Handle context, Handle region, PointerRequest request) {
    const Ref<ContextHandle> owner = HandleTable<ContextHandle>::find(context);
    const Ref<RegionHandle> handle = HandleTable<RegionHandle>::find(region);
    Pointers &pointers = owner->context().pointers();
    Arena *arena = pointers.arena_for(request, handle->part_for(*owner));
    if (arena == nullptr) {
        return 0;
    }
    handle->open_shortcut(*arena, arena->stream_key);
    return pointers.allocate(*arena, request);
}

} // namespace gpumem
