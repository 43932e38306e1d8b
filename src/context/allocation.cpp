#include "context/allocation.h"

#include "allocate/allocate.h"
#include "allocate/resize.h"
#include "context/region_allocation.h"
#include "share/leases.h"
#include "transfer/fill.h"
#include "transfer/managed.h"

namespace gpumem {
namespace {

Arena &arena_for(const Ref<ContextHandle> &context, const Ref<StreamHandle> &stream,
                 const BufferRequest &wanted) {
    if (wanted.region == nullptr) {
        return stream && wanted.kind == MemoryKind::device
                   ? stream->arena()
                   : context->context_memory().pool(wanted.kind).arenas().common();
    }
    if (wanted.kind != MemoryKind::device) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "only device memory can be in a region");
    }
    Arena &arena = arena_in_region(wanted.region->part_for(*context), stream);
    wanted.region->open_shortcut(arena, arena.stream_key);
    return arena;
}

Ref<Buffer> place(const Ref<ContextHandle> &context, const Ref<StreamHandle> &stream,
                  const BufferRequest &wanted) {
    ContextMemory &context_memory = context->context_memory();
    Arena &arena = arena_for(context, stream, wanted);
    Request request = wanted.request;
    if (stream && stream->stream().is_exposed()) {
        request.exposed_stream = stream->stream().raw();
    }
    if (wanted.has_own_pages && (wanted.kind != MemoryKind::device || wanted.temporary)) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT,
             "only device memory that is not temporary can have pages of its own");
    }
    if (const uint64_t most = wanted.max_size != 0 ? wanted.max_size : request.size;
        wanted.has_own_pages && most != 0) {
        return allocate_on_own_pages(context_memory, arena, request, most,
                                     stream ? &stream->stream() : nullptr);
    }
    if (wanted.max_size != 0) {
        if (wanted.kind != MemoryKind::device) {
            fail(GPUMEM_ERROR_INVALID_ARGUMENT, "only device memory can have a `max_size`");
        }
        return allocate_growable(context_memory, arena, request, wanted.max_size);
    }

    const std::shared_ptr<Capture> capture =
        wanted.temporary && stream && &arena == &stream->arena() && request.size != 0
            ? stream->capture()
            : nullptr;
    if (Ref<Buffer> reused = capture ? capture->reuse_temporary(request) : Ref<Buffer>()) {
        return reused;
    }
    Ref<Buffer> buffer = allocate_from(context_memory, arena.pool(), arena, request);
    // Only an object that no other thread can see may be given a handle, so a capture gives a view.
    return capture ? capture->add_temporary(buffer) : buffer;
}

} // namespace

Ref<Buffer> allocate_buffer(const Ref<ContextHandle> &context, const Ref<StreamHandle> &stream,
                            const BufferRequest &wanted) {
    if (stream && &stream->context_memory() != &context->context_memory()) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the stream belongs to another context");
    }
    context->device().require_alive();
    Ref<Buffer> buffer = place(context, stream, wanted);
    forget_advice(*buffer);
    if (wanted.zeroed) {
        zero_new_buffer(*buffer, stream ? &stream->stream() : nullptr);
    }
    return buffer;
}

Ref<Buffer> allocate_plainly(ContextMemory &context_memory, MemoryKind kind, uint64_t size) {
    Pool &pool = context_memory.pool(kind);
    Ref<Buffer> buffer = allocate_from(context_memory, pool, pool.arenas().common(),
                                       Request{size, BlockHeap::granule, nullptr});
    forget_advice(*buffer);
    return buffer;
}

Ref<Heap> create_heap(const Ref<ContextHandle> &context, const Ref<StreamHandle> &stream,
                      uint64_t capacity, const char *label) {
    const Request request{Heap::footprint(capacity), BlockHeap::granule, label};
    Ref<Heap> heap = make_ref<Heap>(
        allocate_buffer(context, stream, {MemoryKind::device, request, false, false, 0}), capacity,
        context->context().library_kernels());
    // A heap must be usable at once, and not only after a replay.
    heap->reset(stream && !stream->stream().is_recording() ? stream->stream()
                                                           : stream_to_prepare(*heap->memory()));
    return heap;
}

void resize_buffer(Handle handle, uint64_t size, const Ref<StreamHandle> &stream) {
    share::end_finished_leases();
    const HandleTable<Buffer>::Exclusive buffer(handle);
    ContextMemory &context_memory = buffer->context_memory();
    const bool has_own_arena = stream && &stream->context_memory() == &context_memory;
    resize(
        *buffer, size,
        buffer->region() != nullptr
            ? arena_in_region(buffer->region_part(), has_own_arena ? stream : Ref<StreamHandle>())
        : has_own_arena ? stream->arena()
                        : context_memory.pool(MemoryKind::device).arenas().common(),
        stream ? stream->stream() : context_memory.streams().default_stream());
}

} // namespace gpumem
