// Allocates in a region. The usual buffer or pointer finds its arena as a plain pointer does, by a
// hint, and the arena's lock vouches for the region's handle.
#pragma once

#include "context/pointer_allocation.h"
#include "context/region_handle.h"
#include "context/stream_handle.h"

namespace gpumem {

/// The key of a stream's arena for buffers is the stream's handle. This one is for no stream.
inline constexpr uint64_t key_of_common_arena = 1;

/// Where the stream's buffers come from in that region. `stream` may be empty.
Arena &arena_in_region(Pool &part, const Ref<StreamHandle> &stream);

/// Gives 0 for a size of 0.
uint64_t allocate_region_pointer_in_general(Handle context, Handle region, PointerRequest request);

/// Runs `use(context, arena)` with the arena's lock held. False if anything is amiss.
template <typename Use>
bool with_locked_region_arena(Handle context, Handle region, uint64_t key, Use &&use) {
    Arena::Shortcut *shortcut = recent_shortcut(region, key).load(std::memory_order_acquire);
    if (shortcut == nullptr) [[unlikely]] {
        return false;
    }
    const std::lock_guard guard(shortcut->lock);
    const RegionHandle *handle = shortcut->context_handle == region.bits
                                     ? HandleTable<RegionHandle>::find_unpinned(region)
                                     : nullptr;
    if (handle == nullptr ||
        !HandleTable<ContextHandle>::is_open_handle_of(context, handle->context())) [[unlikely]] {
        return false;
    }
    Arena &arena = *shortcut->arena;
    Context &owner = handle->context()->context();
    return RawStreams::serves(arena, key) && !arena.region()->is_closed() &&
           owner.pointers().allows_quick_path() && use(owner, arena);
}

/// As `allocate_buffer_quickly`.
inline Ref<Buffer> allocate_region_buffer_quickly(Handle context, Handle region, Handle stream,
                                                  uint64_t size,
                                                  const char *lasting_label) noexcept {
    try {
        Ref<Buffer> buffer;
        const auto take = [&](Context &owner, Arena &arena) {
            buffer = make_ref<Buffer>(owner.context_memory(), arena, size, lasting_label);
            return buffer->is_allocated();
        };
        if (size != 0 && size < Request::size_limit &&
            (stream.bits == 0 || stream.has_type(HandleType::stream)) &&
            with_locked_region_arena(context, region,
                                     stream.bits == 0 ? key_of_common_arena : stream.bits, take)) {
            buffer->note_block_of_region();
            buffer->note_growth();
            return buffer;
        }
    } catch (...) { // NOLINT(bugprone-empty-catch): the general path meets it again, and reports it
    }
    return {};
}

inline uint64_t allocate_region_pointer(Handle context, Handle region,
                                        const PointerRequest &request) {
    const char *label = intern_label(request.label);
    const uint64_t key = RawStreams::key_of(StreamIdentity::name_of(request.stream), request.order);
    Pointers *pointers = nullptr;
    uint64_t arenas_id = 0;
    PendingWork inherited;
    Allocation allocation;
    const auto take = [&](Context &owner, Arena &arena) {
        pointers = &owner.pointers();
        arenas_id = arena.stream_id.load(std::memory_order_relaxed);
        allocation = arena.allocate_quickly(request.for_pool(label), inherited);
        return static_cast<bool>(allocation);
    };
    const uint64_t address =
        suits_quick_path(request, label) && with_locked_region_arena(context, region, key, take)
            ? hand_out_quickly(*pointers, request, allocation, inherited, arenas_id)
            : 0;
    return address != 0 ? address : allocate_region_pointer_in_general(context, region, request);
}

} // namespace gpumem
