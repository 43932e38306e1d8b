// Allocates a raw pointer for a context's handle, or for a private pool's.
//
// The usual allocation takes a block that is at hand, under one lock that also vouches for the
// handle. It takes the block before it asks the driver who the stream is, because the block then
// keeps the context alive. For anything else, errors included, it gives 0 and the general one runs.
#pragma once

#include "context/private_pool_handle.h"
#include "memory/labels.h"

namespace gpumem {

// These two give 0 for a size of 0.
uint64_t allocate_pointer_in_general(Handle context, PointerRequest request);
uint64_t allocate_private_in_general(Handle pool, PointerRequest request);

/// Where a stream's arena was last found. It is only a hint, since any shortcut may be there.
inline std::atomic<Arena::Shortcut *> &recent_shortcut(Handle context, uint64_t key) noexcept {
    constexpr int bits = 12;
    static std::array<std::atomic<Arena::Shortcut *>, size_t{1} << bits> shortcuts{};
    return shortcuts[scatter(key ^ std::rotl(context.bits, 16)) >> (64 - bits)];
}

inline bool suits_quick_path(const PointerRequest &request, const char *label) noexcept {
    return label != nullptr && request.size != 0 && request.size < Request::size_limit &&
           request.order != PointerOrder::any && request.alignment == BlockHeap::granule;
}

/// `arenas_id` is the id that the arena's stream had when the block was taken.
inline uint64_t hand_out_quickly(Pointers &pointers, const PointerRequest &request,
                                 Allocation allocation, PendingWork &inherited,
                                 uint64_t arenas_id) {
    return pointers.hand_out({pointers, request, allocation, nullptr, nullptr}, inherited, [&] {
        return request.order == PointerOrder::stream ||
               !StreamIdentity::of(pointers.device(), request.stream).is_other_than(arenas_id);
    });
}

inline uint64_t allocate_pointer_quickly(Handle context, const PointerRequest &request) {
    const char *label = intern_label(request.label);
    const uint64_t key = RawStreams::key_of(StreamIdentity::name_of(request.stream), request.order);
    Arena::Shortcut *shortcut = recent_shortcut(context, key).load(std::memory_order_acquire);
    if (shortcut == nullptr || !suits_quick_path(request, label)) [[unlikely]] {
        return 0;
    }

    std::unique_lock guard(shortcut->lock);
    const ContextHandle *handle = shortcut->context_handle == context.bits
                                      ? HandleTable<ContextHandle>::find_unpinned(context)
                                      : nullptr;
    if (handle == nullptr) [[unlikely]] {
        return 0;
    }
    Arena &arena = *shortcut->arena;
    Pointers &pointers = handle->context().pointers();
    if (!RawStreams::serves(arena, key) || !pointers.allows_quick_path()) [[unlikely]] {
        return 0;
    }
    const uint64_t arenas_id = arena.stream_id.load(std::memory_order_relaxed);
    PendingWork inherited;
    const Allocation allocation = arena.allocate_quickly(request.for_pool(label), inherited);
    guard.unlock();
    if (!allocation) [[unlikely]] {
        return 0;
    }
    return hand_out_quickly(pointers, request, allocation, inherited, arenas_id);
}

inline uint64_t allocate_private_quickly(Handle pool, const PointerRequest &request) {
    const char *label = intern_label(request.label);
    const uint64_t name = StreamIdentity::name_of(request.stream);
    Pointers *pointers = nullptr;
    PrivatePool::Recent recent;
    Arena *arena = nullptr;
    Block *block = nullptr;
    const auto take = [&](PrivatePoolHandle &handle) {
        pointers = &handle.pointers();
        recent = handle.pool().recent();
        arena = &handle.pool().arena();
        if (recent.part != nullptr && recent.part->stream_name() == name &&
            pointers->allows_quick_path() && !arena->is_in_closed_region()) [[likely]] {
            block = recent.part->allocate_quickly(request.for_pool(label));
        }
        return block != nullptr;
    };
    if (!suits_quick_path(request, label) ||
        !HandleTable<PrivatePoolHandle>::visit_unpinned(pool, take)) [[unlikely]] {
        return 0;
    }
    const Allocation allocation{arena, block};
    PendingWork none;
    return pointers->hand_out({*pointers, request, allocation, recent.part, nullptr}, none, [&] {
        return recent.user.is_same_as(StreamIdentity::of(pointers->device(), request.stream).id);
    });
}

inline uint64_t allocate_pointer(Handle context, const PointerRequest &request) {
    const uint64_t address = allocate_pointer_quickly(context, request);
    return address != 0 ? address : allocate_pointer_in_general(context, request);
}

inline uint64_t allocate_private(Handle pool, const PointerRequest &request) {
    const uint64_t address = allocate_private_quickly(pool, request);
    return address != 0 ? address : allocate_private_in_general(pool, request);
}

} // namespace gpumem
