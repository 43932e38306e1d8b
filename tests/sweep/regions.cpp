// Pausing and resuming. Each call that fails must leave the region as it was.
#include "sweep/steps.h"

namespace gpumem::sweep {
namespace {

gpumem_region_t get_region(gpumem_context_t context, const char *name) {
    gpumem_region_t region = nullptr;
    const auto get = [&] {
        const gpumem_status_t status = gpumem_context_get_region(context, name, &region);
        // A pool whose trial of pages was refused does without them.
        if (status == GPUMEM_ERROR_UNSUPPORTED && plan().has_struck) {
            finish();
        }
        return status;
    };
    MUST(get());
    return region;
}

bool is_region_paused(gpumem_region_t region) {
    gpumem_region_info_t info{.struct_size = sizeof info};
    MUST(gpumem_region_get_info(region, &info));
    return (info.flags & GPUMEM_REGION_PAUSED) != 0;
}

gpumem_status_t pause_whole(gpumem_region_t region, std::uint32_t flags = 0) {
    const gpumem_pause_options_t options{sizeof options, flags};
    const gpumem_status_t status = gpumem_region_pause(region, &options);
    CHECK(gpumem_status_is_fatal(status) || is_region_paused(region) == (status == GPUMEM_SUCCESS));
    return status;
}

gpumem_status_t resume_whole(gpumem_region_t region, std::uint32_t flags = 0) {
    const gpumem_resume_options_t options{sizeof options, flags};
    const gpumem_status_t status = gpumem_region_resume(region, &options);
    CHECK(is_region_paused(region) == (status != GPUMEM_SUCCESS));
    return status;
}

void pause_and_resume() {
    gpumem_context_t context = make_context();
    gpumem_region_t region = get_region(context, "a name that needs host memory");
    gpumem_stream_t stream = make_stream(context);
    gpumem_buffer_t small = make_buffer(context, few_bytes, {.stream = stream, .region = region});
    gpumem_buffer_t large = make_buffer(context, 3 * mebibyte, {.region = region});
    fill_words(small, 1, stream);
    fill_words(large, 2, stream, 2 * mebibyte);
    for (const std::uint32_t flags : {std::uint32_t{GPUMEM_RESUME_KEEP_HOST_MEMORY}, 0U}) {
        MUST(pause_whole(region));
        MUST(resume_whole(region, flags));
        check_words(small, 1);
        check_words(large, 2, 2 * mebibyte);
    }
    FREE(gpumem_region_free(region));
    finish();
}

void alternate_under_a_limit() {
    gpumem_context_t context = make_context({.limit_bytes = 4 * mebibyte});
    gpumem_region_t weights = get_region(context, "weights");
    gpumem_region_t cache = get_region(context, "cache");
    gpumem_buffer_t saved = make_buffer(context, 3 * mebibyte, {.region = weights});
    fill_words(saved, 3);
    MUST(pause_whole(weights));

    const gpumem_pointer_options_t options{.struct_size = sizeof options, .region = cache};
    gpumem_private_pool_t pool = nullptr;
    std::array<void *, 2> pointers{};
    MUST(gpumem_private_pool_create_in(cache, &pool));
    MUST(gpumem_private_pool_alloc(pool, few_bytes, nullptr, &pointers[0]));
    MUST(gpumem_pointer_alloc_with_options(context, few_bytes, nullptr, &options, &pointers[1]));
    MUST(pause_whole(cache, GPUMEM_PAUSE_DISCARD));
    FREE(gpumem_pointer_free_async(pointers[1]));
    FREE(gpumem_region_free_async(cache));

    FREE(gpumem_buffer_free(make_buffer(context, 3 * mebibyte))); // The resume must take it back.
    MUST(resume_whole(weights));
    check_words(saved, 3);

    MUST(pause_whole(weights));
    gpumem_sim_inject_fault(0, 0);
    unsigned word = 0;
    MUST(gpumem_buffer_rescue(saved, 0, &word, sizeof word, nullptr));
    CHECK(word == 3);
    finish();
}

} // namespace

Subjects region_subjects() {
    return {
        {"regions", "pause-and-resume", pause_and_resume},
        {"regions", "alternate-under-a-limit", alternate_under_a_limit},
    };
}

} // namespace gpumem::sweep
