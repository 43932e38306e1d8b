// Regions: pausing and resuming.
#include "api/structs.h"

using namespace gpumem;
using namespace gpumem::api;

gpumem_status_t gpumem_context_get_region(gpumem_context_t context, const char *name,
                                          gpumem_region_t *out) {
    return produce(out, [&] {
        return open<gpumem_region_t>(make_ref<RegionHandle>(find(context), require(name, "name")));
    });
}

gpumem_status_t gpumem_region_pause(gpumem_region_t region, const gpumem_pause_options_t *options) {
    return call([&] {
        const auto given = read_options(options, GPUMEM_PAUSE_DISCARD);
        const auto handle = find(region);
        handle->context()->context().pause(handle->region(), given.flags != 0);
    });
}

gpumem_status_t gpumem_region_resume(gpumem_region_t region,
                                     const gpumem_resume_options_t *options) {
    return call([&] {
        const auto given = read_options(options, GPUMEM_RESUME_KEEP_HOST_MEMORY);
        find(region)->region().resume(given.flags != 0);
    });
}

gpumem_status_t gpumem_region_get_info(gpumem_region_t region, gpumem_region_info_t *out) {
    return produce_struct(out, [&] { return find(region)->region().info(); });
}

gpumem_status_t gpumem_region_free(gpumem_region_t region) {
    return free_blocking(region);
}

gpumem_status_t gpumem_region_free_async(gpumem_region_t region) {
    return free_async(region);
}
