#include "context/allocation.h"

#include "transfer/fill.h"

namespace gpumem {

Ref<Buffer> allocate_buffer(const Ref<ContextHandle> &context, const Ref<StreamHandle> &stream,
                            MemoryKind kind, const Request &request, bool zeroed) {
    Home &home = context->home();
    if (stream && &stream->home() != &home) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the stream belongs to another context");
    }
    const bool has_own_arena = stream && kind == MemoryKind::device;
    Arena &arena = has_own_arena ? stream->arena() : home.pool(kind).arenas().common();
    Ref<Buffer> buffer = make_ref<Buffer>(context, home, kind, arena, request);
    if (zeroed) {
        zero_new_buffer(*buffer, stream ? &stream->stream() : nullptr);
    }
    return buffer;
}

} // namespace gpumem
