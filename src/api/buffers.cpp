// Allocating, slicing and freeing buffers.
#include "api/structs.h"
#include "transfer/copy.h"
#include "transfer/fill.h"

using namespace gpumem;
using namespace gpumem::api;

namespace {

uint64_t checked_alignment(uint64_t alignment) {
    if ((alignment & (alignment - 1)) != 0 || alignment > gibibyte) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT,
             "the alignment must be a power of two up to 1 GiB, not ", alignment);
    }
    return std::max(alignment, BlockHeap::granule);
}

/// Looks at the context's slot without writing to it: threads on their own streams share it.
Ref<StreamHandle> find_stream_of(gpumem_context_t context, gpumem_stream_t stream) {
    Ref<StreamHandle> handle = find(stream);
    if (!HandleTable<ContextHandle>::is_open_handle_of({to_address(context)}, handle->context()) &&
        &find(context)->home() != &handle->home()) [[unlikely]] {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the stream belongs to another context");
    }
    return handle;
}

[[gnu::always_inline]] inline Ref<Buffer> allocate(gpumem_context_t context, size_t size,
                                                   const gpumem_buffer_options_t *options) {
    const auto given = read_options(options, GPUMEM_BUFFER_ZEROED);
    const MemoryKind kind = memory_kind_from(given.kind);
    const Request request{size, checked_alignment(given.alignment), given.label};

    // The one reference that the lookup takes is the one that the buffer keeps.
    AnyRef keeper;
    Home *home = nullptr;
    const StreamHandle *stream = nullptr;
    if (given.stream != nullptr) {
        Ref<StreamHandle> found = find_stream_of(context, given.stream);
        stream = &*found;
        home = &found->home();
        keeper = std::move(found);
    } else {
        Ref<ContextHandle> found = find(context);
        home = &found->home();
        keeper = std::move(found);
    }
    home->device().require_alive();

    Arena &arena = stream != nullptr && kind == MemoryKind::device
                       ? stream->arena()
                       : home->pool(kind).arenas().common();
    Ref<Buffer> buffer = make_ref<Buffer>(std::move(keeper), *home, kind, arena, request);
    if ((given.flags & GPUMEM_BUFFER_ZEROED) != 0) {
        zero_new_buffer(*buffer, stream != nullptr ? &stream->stream() : nullptr);
    }
    return buffer;
}

} // namespace

gpumem_status_t gpumem_buffer_alloc(gpumem_context_t context, size_t size,
                                    const gpumem_buffer_options_t *options, gpumem_buffer_t *out) {
    return produce(out, [&] { return open<gpumem_buffer_t>(allocate(context, size, options)); });
}

gpumem_status_t gpumem_buffer_alloc_array(gpumem_context_t context, size_t count,
                                          size_t element_size,
                                          const gpumem_buffer_options_t *options,
                                          gpumem_buffer_t *out) {
    return produce(out, [&] {
        return open<gpumem_buffer_t>(
            allocate(context, checked_array_size(count, element_size), options));
    });
}

gpumem_status_t gpumem_buffer_from_host(gpumem_context_t context, const void *source, size_t size,
                                        const gpumem_buffer_options_t *options,
                                        gpumem_buffer_t *out) {
    return produce(out, [&] {
        require_bytes(source, size, "source");
        Ref<Buffer> buffer = allocate(context, size, options);
        write(*buffer, source, nullptr);
        return open<gpumem_buffer_t>(std::move(buffer));
    });
}

gpumem_status_t gpumem_buffer_slice(gpumem_buffer_t buffer, size_t offset, size_t size,
                                    gpumem_buffer_t *out) {
    return produce(out, [&] {
        const auto parent = find(buffer);
        return open<gpumem_buffer_t>(Buffer::view(parent, Part(*parent, offset, size).range, true));
    });
}

gpumem_status_t gpumem_buffer_get_info(gpumem_buffer_t buffer, gpumem_buffer_info_t *out) {
    return produce_struct(out, [&] {
        const auto object = find(buffer);
        gpumem_buffer_info_t info{};
        info.flags = object->is_read_only() ? uint32_t{GPUMEM_BUFFER_READ_ONLY} : 0;
        info.kind = static_cast<uint32_t>(object->kind());
        info.ownership = static_cast<uint32_t>(object->ownership());
        info.device = object->device().ordinal();
        info.size = object->size();
        info.label = object->label();
        return info;
    });
}

gpumem_status_t gpumem_buffer_wait(gpumem_buffer_t buffer, uint64_t timeout_ns) {
    return call([&] { find(buffer)->wait(Deadline(timeout_ns)); });
}

gpumem_status_t gpumem_buffer_free(gpumem_buffer_t buffer) {
    return free_blocking(buffer);
}

gpumem_status_t gpumem_buffer_free_async(gpumem_buffer_t buffer) {
    return free_async(buffer);
}
