// Allocating, slicing and freeing buffers.
#include "api/structs.h"
#include "context/allocation.h"
#include "context/region_allocation.h"
#include "memory/labels.h"
#include "transfer/host_transfer.h"

using namespace gpumem;
using namespace gpumem::api;

namespace {

Ref<Buffer> allocate(gpumem_context_t context, size_t size,
                     const gpumem_buffer_options_t *options) {
    const auto given = read_options(options, GPUMEM_BUFFER_ZEROED | GPUMEM_BUFFER_TEMPORARY |
                                                 GPUMEM_BUFFER_OWN_PAGES);
    const MemoryKind kind = memory_kind_from(given.kind);
    const Request request{size, checked_alignment(given.alignment), given.label};
    const auto stream = given.stream == nullptr ? Ref<StreamHandle>() : find(given.stream);
    const auto region = given.region == nullptr ? Ref<RegionHandle>() : find(given.region);
    return allocate_buffer(find(context), stream,
                           {kind, request, (given.flags & GPUMEM_BUFFER_ZEROED) != 0,
                            (given.flags & GPUMEM_BUFFER_TEMPORARY) != 0, given.max_size,
                            (given.flags & GPUMEM_BUFFER_OWN_PAGES) != 0,
                            region ? &*region : nullptr});
}

/// 0 if the fields that 1.0 had name nothing but a stream and a label.
uint64_t unusual_in(const gpumem_buffer_options_t &options) noexcept {
    return (options.flags | options.kind | options.reserved) | options.alignment | options.max_size;
}

/// Whether the options name nothing but a stream and a label.
bool is_plain(const gpumem_buffer_options_t &options) noexcept {
    if (options.struct_size == sizeof options) [[likely]] {
        return (unusual_in(options) | to_address(options.region)) == 0;
    }
    return options.struct_size == offsetof(gpumem_buffer_options_t, region) &&
           unusual_in(options) == 0;
}

bool try_allocating_quickly(gpumem_context_t context, size_t size, gpumem_stream_t stream,
                            const char *lasting_label, gpumem_buffer_t *out) noexcept {
    if (out != nullptr && process::is_running()) [[likely]] {
        if (Ref<Buffer> buffer = allocate_buffer_quickly(
                {to_address(context)}, {to_address(stream)}, size, lasting_label)) {
            *out = open<gpumem_buffer_t>(std::move(buffer));
            return true;
        }
    }
    return false;
}

[[gnu::noinline]] gpumem_status_t allocate_in_general(gpumem_context_t context, size_t size,
                                                      const gpumem_buffer_options_t *options,
                                                      gpumem_buffer_t *out) noexcept {
    return produce(out, [&] { return open<gpumem_buffer_t>(allocate(context, size, options)); });
}

/// A function of its own, so that a buffer with no label pays nothing for it.
[[gnu::noinline, gnu::flatten]] gpumem_status_t
allocate_labelled(gpumem_context_t context, size_t size, const gpumem_buffer_options_t *options,
                  gpumem_buffer_t *out) noexcept {
    const char *label = intern_label(options->label);
    return label != nullptr && try_allocating_quickly(context, size, options->stream, label, out)
               ? GPUMEM_SUCCESS
               : allocate_in_general(context, size, options, out);
}

[[gnu::noinline, gnu::flatten]] gpumem_status_t
allocate_in_region(gpumem_context_t context, size_t size, const gpumem_buffer_options_t *options,
                   gpumem_buffer_t *out) noexcept {
    const char *label = intern_label(options->label);
    if (label != nullptr && out != nullptr && process::is_running()) [[likely]] {
        if (Ref<Buffer> buffer =
                allocate_region_buffer_quickly({to_address(context)}, {to_address(options->region)},
                                               {to_address(options->stream)}, size, label)) {
            *out = open<gpumem_buffer_t>(std::move(buffer));
            return GPUMEM_SUCCESS;
        }
    }
    return allocate_in_general(context, size, options, out);
}

} // namespace

[[gnu::flatten]] gpumem_status_t gpumem_buffer_alloc(gpumem_context_t context, size_t size,
                                                     const gpumem_buffer_options_t *options,
                                                     gpumem_buffer_t *out) {
    if (options == nullptr || is_plain(*options)) [[likely]] {
        if (options != nullptr && options->label != nullptr) {
            return allocate_labelled(context, size, options, out);
        }
        if (try_allocating_quickly(context, size, options == nullptr ? nullptr : options->stream,
                                   "", out)) [[likely]] {
            return GPUMEM_SUCCESS;
        }
    } else if (options->struct_size == sizeof *options && unusual_in(*options) == 0) {
        return allocate_in_region(context, size, options, out);
    }
    return allocate_in_general(context, size, options, out);
}

gpumem_status_t gpumem_buffer_alloc_array(gpumem_context_t context, size_t count,
                                          size_t element_size,
                                          const gpumem_buffer_options_t *options,
                                          gpumem_buffer_t *out) {
    size_t size = 0;
    if (__builtin_mul_overflow(count, element_size, &size)) {
        return produce(out, [&]() -> gpumem_buffer_t {
            fail(GPUMEM_ERROR_OUT_OF_RANGE, count, " elements of ", element_size,
                 " bytes overflow a 64-bit size");
        });
    }
    return gpumem_buffer_alloc(context, size, options, out);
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

gpumem_status_t gpumem_buffer_resize(gpumem_buffer_t buffer, size_t size, gpumem_stream_t stream) {
    return call([&] {
        resize_buffer({to_address(buffer)}, size,
                      stream == nullptr ? Ref<StreamHandle>() : find(stream));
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

gpumem_status_t gpumem_buffer_get_context(gpumem_buffer_t buffer, gpumem_context_t *out) {
    return produce(out, [&] {
        return open<gpumem_context_t>(make_ref<ContextHandle>(Context::of(*find(buffer))));
    });
}

gpumem_status_t gpumem_buffer_wait(gpumem_buffer_t buffer, uint64_t timeout_ns) {
    return call([&] { find(buffer)->wait(Deadline::interruptible(timeout_ns)); });
}

gpumem_status_t gpumem_buffer_free(gpumem_buffer_t buffer) {
    return free_blocking(buffer);
}

[[gnu::flatten]] gpumem_status_t gpumem_buffer_free_async(gpumem_buffer_t buffer) {
    return free_async(buffer);
}
