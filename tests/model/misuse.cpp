// Calls that gpumem must refuse with an exact status. The model is left alone, so a later read
// shows any byte that one of them changed.
#include "model/operations.h"

#include <algorithm>

namespace gpumem::testing::model {
namespace {

// Stale, forged, or live and of another type than `Handle`.
template <typename Handle>
Handle bad(Actor &actor) {
    void *handle = actor.one_of(actor.stale_handles);
    if (handle == nullptr || actor.one_in(4)) {
        handle = as_address(actor.any() >> actor.below(2) * 48 | 1);
    } else if (actor.one_in(4) && std::is_same_v<Handle, gpumem_stream_t>) {
        handle = actor.pick_readable().handle;
    } else if (actor.one_in(4) && !std::is_same_v<Handle, gpumem_stream_t>) {
        handle = actor.one_of(actor.stage.lanes).handle;
    }
    return static_cast<Handle>(handle);
}

void use_bad_handle(Actor &actor) {
    const Piece piece = actor.pick_piece(actor.pick_writable());
    const std::size_t size = piece.span.size;
    Bytes bytes = actor.random_bytes(size);
    gpumem_buffer_t made = piece.handle;
    const auto buffer = bad<gpumem_buffer_t>(actor);
    const auto stream = bad<gpumem_stream_t>(actor);
    const auto attempt = [&] {
        switch (actor.below(16)) {
        case 0:
            return ATTEMPT(gpumem_buffer_read, buffer, 0, bytes.data(), size);
        case 1:
            return ATTEMPT(gpumem_buffer_write_async, piece.handle, piece.offset, bytes.data(),
                           size, stream);
        case 2:
            return ATTEMPT(gpumem_buffer_copy_range, piece.handle, piece.offset, buffer, 0, size);
        case 3:
            return ATTEMPT(gpumem_buffer_resize, buffer, size, nullptr);
        case 4:
            return ATTEMPT(gpumem_buffer_slice, buffer, 0, 0, &made);
        case 5:
            return ATTEMPT(gpumem_buffer_alloc, bad<gpumem_context_t>(actor), size, nullptr, &made);
        case 6:
            return ATTEMPT(gpumem_graph_launch, bad<gpumem_graph_t>(actor), nullptr);
        case 7:
            return ATTEMPT(gpumem_event_wait, bad<gpumem_event_t>(actor), 0);
        case 8:
            return ATTEMPT(gpumem_heap_reset, bad<gpumem_heap_t>(actor), nullptr);
        case 9:
            return launch(actor.stage.kernels.at("increment_words"), nullptr,
                          {writes(buffer), value(1U)});
        case 10:
            return CALL(gpumem_stream_free, stream);
        case 11:
            return CALL(gpumem_context_free, bad<gpumem_context_t>(actor));
        case 12:
            return CALL(gpumem_kernel_free, bad<gpumem_kernel_t>(actor));
        case 13:
            return CALL(gpumem_module_free, bad<gpumem_module_t>(actor));
        case 14:
            return CALL(gpumem_private_pool_free, bad<gpumem_private_pool_t>(actor));
        default:
            return CALL(gpumem_buffer_free, buffer);
        }
    };
    actor.require_status(actor.unless_faulted(attempt()), GPUMEM_ERROR_INVALID_HANDLE);
    if (actor.one_in(2)) {
        actor.read_and_compare(piece);
    }
}

void leave_range(Actor &actor) {
    const View &view = actor.pick_writable();
    const View &source = actor.one_of(actor.stage.common);
    const std::size_t size = 2 + actor.below(64);
    // Either it begins inside the buffer if it can, or its end overflows.
    const std::size_t offset =
        actor.one_in(4) ? SIZE_MAX - actor.below(size - 1)
                        : view.span.size - actor.up_to(std::min(view.span.size, size - 1));
    Bytes bytes = actor.random_bytes(size);
    gpumem_buffer_t made = nullptr;
    gpumem_stream_t stream = actor.pick_stream();
    const std::array<gpumem_copy_t, 2> copies{
        {{{view.handle, nullptr, 0}, {source.handle, nullptr, 0}, view.span.size != 0 ? 1U : 0U},
         {{view.handle, nullptr, offset}, {nullptr, bytes.data(), 0}, size}}};
    const auto attempt = [&] {
        switch (actor.below(7)) {
        case 0:
            return ATTEMPT(gpumem_buffer_read, view.handle, offset, bytes.data(), size);
        case 1:
            return ATTEMPT(gpumem_buffer_write, view.handle, offset, bytes.data(), size);
        case 2:
            return ATTEMPT(gpumem_buffer_write_async, view.handle, offset, bytes.data(), size,
                           stream);
        case 3:
            return ATTEMPT(gpumem_buffer_fill_async, view.handle, offset, size, bytes.data(), 1,
                           stream);
        case 4:
            return ATTEMPT(gpumem_buffer_copy_range_async, view.handle, offset, source.handle, 0,
                           size, stream);
        case 5:
            return ATTEMPT(gpumem_copy_batch_async, copies.data(), copies.size(), stream);
        default:
            return ATTEMPT(gpumem_buffer_slice, view.handle, offset, size, &made);
        }
    };
    actor.require_status(attempt(), GPUMEM_ERROR_OUT_OF_RANGE);
    auto detail = sized<gpumem_error_info_t>();
    MUST_ALWAYS(gpumem_last_error_get, &detail);
    actor.require(detail.status == GPUMEM_ERROR_OUT_OF_RANGE, "the last error is this thread's");
    if (view.span.size <= 4 * KiB) {
        actor.read_and_compare(whole(view));
    }
}

void write_read_only_buffer(Actor &actor) {
    const View &view =
        actor.pick_view([](const View &any) { return any.is_read_only && any.span.size != 0; });
    const std::uint8_t byte = actor.any();
    void *address = nullptr;
    MUST_REFUSE(GPUMEM_ERROR_READ_ONLY, gpumem_buffer_write, view.handle, 0, &byte, 1);
    MUST_REFUSE(GPUMEM_ERROR_READ_ONLY, gpumem_buffer_fill_async, view.handle, 0, view.span.size,
                &byte, 1, actor.pick_stream());
    MUST_REFUSE(GPUMEM_ERROR_READ_ONLY, gpumem_buffer_begin_use, view.handle,
                GPUMEM_ACCESS_READ_WRITE, actor.pick_stream(), &address);
    actor.read_and_compare(whole(view));
}

void mismatch_sizes(Actor &actor) {
    const View &source = actor.pick_readable();
    const View &destination = actor.pick_view(
        [&](const View &view) { return !view.is_read_only && view.span.size != source.span.size; });
    MUST_REFUSE(GPUMEM_ERROR_SIZE_MISMATCH, gpumem_buffer_copy_async, destination.handle,
                source.handle, actor.pick_stream());
    if (destination.span.size >= 3) {
        MUST_REFUSE(GPUMEM_ERROR_INVALID_ARGUMENT, gpumem_buffer_copy_range, destination.handle, 0,
                    destination.handle, 1, 2);
    }
}

} // namespace

Operations misuse_operations() {
    return {
        {"use a bad handle", 1500, use_bad_handle},
        {"leave a buffer's range", 1000, leave_range},
        {"write a read-only buffer", 200, write_read_only_buffer},
        {"mismatch sizes", 200, mismatch_sizes},
    };
}

} // namespace gpumem::testing::model
