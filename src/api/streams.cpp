// Streams.
#include "api/structs.h"
#include "stream/callback.h"

using namespace gpumem;
using namespace gpumem::api;

gpumem_status_t gpumem_stream_create(gpumem_context_t context,
                                     const gpumem_stream_options_t *options, gpumem_stream_t *out) {
    return produce(out, [&] {
        const auto given = read_options(options, GPUMEM_STREAM_BLOCKING);
        const Stream::Settings settings{(given.flags & GPUMEM_STREAM_BLOCKING) != 0
                                            ? CU_STREAM_DEFAULT
                                            : CU_STREAM_NON_BLOCKING,
                                        given.priority, given.label == nullptr ? "" : given.label};
        return open<gpumem_stream_t>(make_ref<StreamHandle>(find(context), settings));
    });
}

gpumem_status_t gpumem_stream_borrow(gpumem_context_t context, void *raw, gpumem_stream_t *out) {
    return produce(out, [&] {
        return open<gpumem_stream_t>(
            make_ref<StreamHandle>(find(context), static_cast<CUstream>(raw)));
    });
}

gpumem_status_t gpumem_stream_get_info(gpumem_stream_t stream, gpumem_stream_info_t *out) {
    return produce_struct(out, [&] {
        const auto handle = find(stream);
        return gpumem_stream_info_t{0, handle->stream().priority(), handle->stream().expose()};
    });
}

gpumem_status_t gpumem_context_get_default_stream(gpumem_context_t context, gpumem_stream_t *out) {
    return produce(out,
                   [&] { return open<gpumem_stream_t>(make_ref<StreamHandle>(find(context))); });
}

gpumem_status_t gpumem_stream_wait(gpumem_stream_t stream, uint64_t timeout_ns) {
    return call([&] { find(stream)->wait(Deadline::interruptible(timeout_ns)); });
}

gpumem_status_t gpumem_stream_wait_event(gpumem_stream_t stream, gpumem_event_t event) {
    return call([&] { find(stream)->stream().follow(find(event)->driver_event()); });
}

gpumem_status_t gpumem_stream_add_callback(gpumem_stream_t stream, gpumem_callback_t callback,
                                           void *user_data) {
    return call([&] {
        const auto handle = find(stream);
        add_stream_callback(handle->context_memory().streams().timelines(), handle->stream(),
                            require(callback, "callback"), user_data);
    });
}

gpumem_status_t gpumem_stream_free(gpumem_stream_t stream) {
    return free_blocking(stream);
}

gpumem_status_t gpumem_stream_free_async(gpumem_stream_t stream) {
    return free_async(stream);
}
