// Allocates a buffer for a context and a stream.
#pragma once

#include "context/region_handle.h"
#include "context/stream_handle.h"
#include "heap/heap.h"

namespace gpumem {

struct BufferRequest {
    MemoryKind kind;
    Request request;
    bool zeroed;
    bool temporary;
    uint64_t max_size;
    bool has_own_pages = false;
    RegionHandle *region = nullptr;
};

// In these three, `stream` may be empty.
Ref<Buffer> allocate_buffer(const Ref<ContextHandle> &context, const Ref<StreamHandle> &stream,
                            const BufferRequest &wanted);
void resize_buffer(Handle handle, uint64_t size, const Ref<StreamHandle> &stream);
Ref<Heap> create_heap(const Ref<ContextHandle> &context, const Ref<StreamHandle> &stream,
                      uint64_t capacity, const char *label);

/// As `allocate_buffer` does with no option but the kind.
Ref<Buffer> allocate_plainly(ContextMemory &context_memory, MemoryKind kind, uint64_t size);

/// Runs `use(context_memory, arena)` with the lock of the stream's arena held, or for no stream
/// that of the context's. That lock also vouches for the handles, so there is no other atomic
/// operation, and no write to what threads with streams of their own share. False if anything is
/// amiss.
template <typename Use>
bool with_locked_arena(Handle context, Handle stream, Use &&use) {
    const auto if_alive = [&](const auto &handle) {
        return !handle.device().is_dead() && use(handle.context_memory(), handle.arena());
    };
    if (stream.bits == 0) {
        return HandleTable<ContextHandle>::visit_unpinned(context, if_alive);
    }
    return HandleTable<StreamHandle>::visit_unpinned(stream, [&](const StreamHandle &handle) {
        return HandleTable<ContextHandle>::is_open_handle_of(context, handle.context()) &&
               if_alive(handle);
    });
}

/// The usual allocation: plain device memory that the arena has at hand. Empty for anything else,
/// errors included, which `allocate_buffer` then deals with.
inline Ref<Buffer> allocate_buffer_quickly(Handle context, Handle stream, uint64_t size,
                                           const char *lasting_label) noexcept {
    try {
        Ref<Buffer> buffer;
        const auto take = [&](ContextMemory &context_memory, Arena &arena) {
            if (!context_memory.pool(MemoryKind::device).allows_quick_path()) [[unlikely]] {
                return false;
            }
            buffer = make_ref<Buffer>(context_memory, arena, size, lasting_label);
            return buffer->is_allocated();
        };
        if (size != 0 && size < Request::size_limit && with_locked_arena(context, stream, take)) {
            buffer->note_growth();
            return buffer;
        }
    } catch (...) { // NOLINT(bugprone-empty-catch): the general path meets it again, and reports it
    }
    return {};
}

} // namespace gpumem
