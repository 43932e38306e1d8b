// Events.
#include "api/structs.h"

using namespace gpumem;
using namespace gpumem::api;

gpumem_status_t gpumem_event_create(gpumem_context_t context, const gpumem_event_options_t *options,
                                    gpumem_event_t *out) {
    return produce(out, [&] {
        const bool timing = read_options(options, GPUMEM_EVENT_TIMING).flags != 0;
        const unsigned flags = timing ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING;
        const auto owner = find(context);
        return open<gpumem_event_t>(
            make_ref<Event>(owner, owner->context_memory().streams(), flags));
    });
}

gpumem_status_t gpumem_event_borrow(gpumem_context_t context, void *raw, gpumem_event_t *out) {
    return produce(out, [&] {
        const auto owner = find(context);
        return open<gpumem_event_t>(make_ref<Event>(owner, owner->context_memory().streams(),
                                                    static_cast<CUevent>(require(raw, "raw"))));
    });
}

gpumem_status_t gpumem_event_get_info(gpumem_event_t event, gpumem_event_info_t *out) {
    return produce_struct(out, [&] {
        return gpumem_event_info_t{0, 0, find(event)->driver_event().raw()};
    });
}

gpumem_status_t gpumem_event_record(gpumem_event_t event, gpumem_stream_t stream) {
    return call([&] {
        const auto object = find(event);
        ChosenStream(stream, object->streams()).get()->record(object->driver_event());
    });
}

gpumem_status_t gpumem_event_query(gpumem_event_t event, int32_t *out_done) {
    return produce(out_done, [&] { return find(event)->driver_event().query() ? 1 : 0; });
}

gpumem_status_t gpumem_event_wait(gpumem_event_t event, uint64_t timeout_ns) {
    return call([&] { find(event)->wait(Deadline::interruptible(timeout_ns)); });
}

gpumem_status_t gpumem_event_get_elapsed(gpumem_event_t start, gpumem_event_t end,
                                         double *out_seconds) {
    return produce(out_seconds, [&] { return find(end)->seconds_since(*find(start)); });
}

gpumem_status_t gpumem_event_free(gpumem_event_t event) {
    return free_blocking(event);
}

gpumem_status_t gpumem_event_free_async(gpumem_event_t event) {
    return free_async(event);
}
