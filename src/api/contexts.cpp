// Contexts.
#include "api/structs.h"

using namespace gpumem;
using namespace gpumem::api;

gpumem_status_t gpumem_context_create(const gpumem_context_options_t *options,
                                      gpumem_context_t *out) {
    return produce(out, [&] {
        const auto given = read_options(
            options, GPUMEM_CONTEXT_SHARED | GPUMEM_CONTEXT_LIMIT_IS_SET | GPUMEM_CONTEXT_SLABS);
        ContextSettings settings;
        settings.device = given.device;
        settings.rescue_headroom = given.rescue_headroom_bytes;
        settings.shared = (given.flags & GPUMEM_CONTEXT_SHARED) != 0;
        settings.slabs = (given.flags & GPUMEM_CONTEXT_SLABS) != 0;
        if (given.limit_bytes != 0 || (given.flags & GPUMEM_CONTEXT_LIMIT_IS_SET) != 0) {
            settings.limit = given.limit_bytes;
        }

        return open<gpumem_context_t>(make_ref<ContextHandle>(Context::open(settings)));
    });
}

gpumem_status_t gpumem_context_status(gpumem_context_t context) {
    return call([&] { find(context)->device().check_health(); });
}

gpumem_status_t gpumem_context_wait(gpumem_context_t context, uint64_t timeout_ns) {
    return call_releasing([&] {
        const auto handle = find(context);
        handle->wait(Deadline::interruptible(timeout_ns));
        if (timeout_ns == GPUMEM_WAIT_FOREVER) {
            handle->context().release_put_off();
        }
    });
}

gpumem_status_t gpumem_context_get_info(gpumem_context_t context, gpumem_context_info_t *out) {
    return produce_struct(out, [&] {
        const auto handle = find(context);
        return gpumem_context_info_t{0, handle->device().ordinal(), handle->device().raw_context()};
    });
}

gpumem_status_t gpumem_context_get_device_memory(gpumem_context_t context, uint64_t *out_free_bytes,
                                                 uint64_t *out_total_bytes) {
    return call([&] {
        require(out_free_bytes, "out_free_bytes");
        require(out_total_bytes, "out_total_bytes");
        const Device::MemoryInfo info = find(context)->device().memory_info();
        *out_free_bytes = info.free_bytes;
        *out_total_bytes = info.total_bytes;
    });
}

gpumem_status_t gpumem_context_make_current(gpumem_context_t context) {
    return call([&] { find(context)->device().make_current(); });
}

gpumem_status_t gpumem_context_free(gpumem_context_t context) {
    return free_blocking(context);
}

gpumem_status_t gpumem_context_free_async(gpumem_context_t context) {
    return free_async(context);
}
