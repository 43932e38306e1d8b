/* pools: a limit, what happens at it, and a buffer that grows in place. */
#include "example.h"

#include <string.h>

static const size_t mebibyte = 1 << 20;

static void drop_cache(void *user_data, uint32_t kind, uint64_t size) {
    gpumem_buffer_t *cache = user_data;
    check(gpumem_buffer_free_async(*cache));
    *cache = NULL;
    require(kind == GPUMEM_MEMORY_DEVICE && size >= 40 * mebibyte, "another request is short");
}

static void meet_the_limit(gpumem_context_t context) {
    const gpumem_buffer_options_t options = {.struct_size = sizeof options, .label = "cache"};
    gpumem_buffer_t cache, batch;
    check(gpumem_buffer_alloc(context, 40 * mebibyte, &options, &cache));

    const gpumem_status_t status = gpumem_buffer_alloc(context, 40 * mebibyte, NULL, &batch);
    require(status == GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "both fit under 64 MiB");
    puts(gpumem_last_error_message());

    check(gpumem_context_set_pressure_callback(context, drop_cache, &cache));
    check(gpumem_buffer_alloc(context, 40 * mebibyte, NULL, &batch)); /* drop_cache makes room */
    check(gpumem_context_set_pressure_callback(context, NULL, NULL));

    require(cache == NULL, "the cache is still there");
    check(gpumem_buffer_free(batch));
}

static void grow_in_place(gpumem_context_t context) {
    const gpumem_buffer_options_t options = {.struct_size = sizeof options,
                                             .max_size = 32 * mebibyte};
    gpumem_buffer_t history;
    void *before, *after;
    check(gpumem_buffer_from_host(context, "so far", 7, &options, &history));
    check(gpumem_buffer_get_address(history, &before));
    check(gpumem_buffer_resize(history, 20 * mebibyte, NULL));
    check(gpumem_buffer_get_address(history, &after));
    require(after == before, "the buffer has moved");

    char text[7];
    check(gpumem_buffer_read(history, 0, text, sizeof text));
    require(strcmp(text, "so far") == 0, "the buffer has lost its bytes");
    check(gpumem_buffer_free(history));
}

int main(void) {
    const gpumem_context_options_t options = {.struct_size = sizeof options,
                                              .limit_bytes = 64 * mebibyte};
    gpumem_context_t context;
    check(gpumem_context_create(&options, &context));

    meet_the_limit(context);
    grow_in_place(context);

    gpumem_pool_stats_t stats = {.struct_size = sizeof stats};
    check(gpumem_context_trim(context, 0));
    check(gpumem_context_get_stats(context, GPUMEM_MEMORY_DEVICE, &stats));
    require(stats.live_blocks == 0 && stats.reserved_bytes == 0, "the pool still holds memory");
    require(stats.peak_reserved_bytes <= stats.limit_bytes, "the pool has passed its limit");

    check(gpumem_context_free(context));
    return EXIT_SUCCESS;
}
