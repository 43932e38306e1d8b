// Copies and fills.
#include "api/call.h"
#include "transfer/copy.h"
#include "transfer/copy_threads.h"
#include "transfer/fill.h"
#include "transfer/host_transfer.h"
#include "transfer/managed.h"

using namespace gpumem;
using namespace gpumem::api;

namespace {

/// Runs `body(buffer, stream)`, where the stream is null for a blocking call.
template <typename Body>
gpumem_status_t blocking(gpumem_buffer_t buffer, Body &&body) noexcept {
    return call([&] { body(*find(buffer), nullptr); });
}

template <typename Body>
gpumem_status_t queued(gpumem_buffer_t buffer, gpumem_stream_t stream, Body &&body) noexcept {
    return call([&] {
        const auto object = find(buffer);
        body(*object, ChosenStream(stream, object->context_memory().streams()).get());
    });
}

auto writing(size_t offset, const void *source, size_t size) noexcept {
    return [=](const Buffer &buffer, Stream *stream) {
        write({buffer, offset, size}, require_bytes(source, size, "source"), stream);
    };
}

auto copying(gpumem_buffer_t source) noexcept {
    return [=](const Buffer &destination, Stream *stream) {
        copy(destination, *find(source), stream);
    };
}

auto copying(size_t destination_offset, gpumem_buffer_t source, size_t source_offset,
             size_t size) noexcept {
    return [=](const Buffer &destination, Stream *stream) {
        copy({destination, destination_offset, size, "the destination"},
             {*find(source), source_offset, size, "the source"}, stream);
    };
}

auto filling(size_t offset, size_t size, const void *pattern, size_t pattern_size) noexcept {
    return [=](const Buffer &buffer, Stream *stream) {
        fill({buffer, offset, size}, require_bytes(pattern, size, "pattern"), pattern_size, stream);
    };
}

} // namespace

gpumem_status_t gpumem_buffer_write(gpumem_buffer_t buffer, size_t offset, const void *source,
                                    size_t size) {
    return blocking(buffer, writing(offset, source, size));
}

gpumem_status_t gpumem_buffer_write_async(gpumem_buffer_t buffer, size_t offset, const void *source,
                                          size_t size, gpumem_stream_t stream) {
    return queued(buffer, stream, writing(offset, source, size));
}

gpumem_status_t gpumem_buffer_read(gpumem_buffer_t buffer, size_t offset, void *destination,
                                   size_t size) {
    return call([&] {
        read({*find(buffer), offset, size}, require_bytes(destination, size, "destination"));
    });
}

gpumem_status_t gpumem_buffer_copy(gpumem_buffer_t destination, gpumem_buffer_t source) {
    return blocking(destination, copying(source));
}

gpumem_status_t gpumem_buffer_copy_async(gpumem_buffer_t destination, gpumem_buffer_t source,
                                         gpumem_stream_t stream) {
    return queued(destination, stream, copying(source));
}

gpumem_status_t gpumem_buffer_copy_range(gpumem_buffer_t destination, size_t destination_offset,
                                         gpumem_buffer_t source, size_t source_offset,
                                         size_t size) {
    return blocking(destination, copying(destination_offset, source, source_offset, size));
}

gpumem_status_t gpumem_buffer_copy_range_async(gpumem_buffer_t destination,
                                               size_t destination_offset, gpumem_buffer_t source,
                                               size_t source_offset, size_t size,
                                               gpumem_stream_t stream) {
    return queued(destination, stream, copying(destination_offset, source, source_offset, size));
}

gpumem_status_t gpumem_buffer_fill(gpumem_buffer_t buffer, size_t offset, size_t size,
                                   const void *pattern, size_t pattern_size) {
    return blocking(buffer, filling(offset, size, pattern, pattern_size));
}

gpumem_status_t gpumem_buffer_fill_async(gpumem_buffer_t buffer, size_t offset, size_t size,
                                         const void *pattern, size_t pattern_size,
                                         gpumem_stream_t stream) {
    return queued(buffer, stream, filling(offset, size, pattern, pattern_size));
}

gpumem_status_t gpumem_buffer_prefetch(gpumem_buffer_t buffer, int32_t location,
                                       gpumem_stream_t stream) {
    return queued(buffer, stream, [=](const Buffer &object, Stream *chosen) {
        prefetch(object, location, *chosen);
    });
}

gpumem_status_t gpumem_buffer_advise(gpumem_buffer_t buffer, uint32_t advice, int32_t location) {
    return call([&] { advise(*find(buffer), advice, location); });
}

gpumem_status_t gpumem_copy_set_threads(uint32_t count) {
    return call([&] { CopyThreads::get().set_threads(count); });
}
