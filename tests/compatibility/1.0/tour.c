/* tour MODULE: uses all of the library but heaps and faults. */
#include "client.h"

#define OK_IF_SUPPORTED(call) CHECK(is_ok_or_unsupported(call))

static int is_ok_or_unsupported(gpumem_status_t status) {
    return status == GPUMEM_SUCCESS || status == GPUMEM_ERROR_UNSUPPORTED;
}

static void count_success(void *count, gpumem_status_t status) {
    *(int *)count += status == GPUMEM_SUCCESS;
}

static void use_statuses(void) {
    uint64_t size;
    gpumem_error_info_t error = {.struct_size = sizeof error};
    CHECK(gpumem_version() / 10000 == GPUMEM_VERSION_MAJOR);
    CHECK(strncmp(gpumem_version_string(), "1.", 2) == 0);
    CHECK(strcmp(gpumem_status_name(13), "GPUMEM_ERROR_TIMEOUT") == 0);
    CHECK(strcmp(gpumem_status_name(-1), "GPUMEM_UNKNOWN_STATUS") == 0);
    for (gpumem_status_t status = 0; status <= 25; ++status) {
        CHECK(gpumem_status_is_fatal(status) == (status >= 9 && status <= 12));
    }
    CHECK(gpumem_size_parse("1.5GiB", 0, &size) == GPUMEM_SUCCESS && size == 1536 * MIB);
    CHECK(gpumem_size_parse("512 mb", 0, &size) == GPUMEM_SUCCESS && size == 512000000);
    CHECK(gpumem_size_parse("80%", 1000, &size) == GPUMEM_SUCCESS && size == 800);
    CHECK(gpumem_size_parse("much", 0, &size) == GPUMEM_ERROR_INVALID_ARGUMENT);
    OK(gpumem_last_error_get(&error));
    CHECK(error.status == GPUMEM_ERROR_INVALID_ARGUMENT && error.flags == 0);
    CHECK(error.message_size == strlen(gpumem_last_error_message()) + 1);
    OK(gpumem_deferred_error_take(NULL, 0, &error));
    CHECK(error.status == GPUMEM_SUCCESS);
}

static void use_devices(void) {
    gpumem_driver_info_t driver = {.struct_size = sizeof driver};
    gpumem_device_info_t device = {.struct_size = sizeof device};
    gpumem_context_info_t info = {.struct_size = sizeof info};
    int32_t count, warp_size;
    uint64_t free_bytes, total_bytes;
    OK(gpumem_driver_get_info(&driver));
    CHECK(driver.version >= 12000 && driver.path[0] != '\0');
    OK(gpumem_device_get_count(&count));
    CHECK(gpumem_device_get_info(count, &device) == GPUMEM_ERROR_NO_DEVICE);
    OK(gpumem_device_get_info(0, &device));
    CHECK(device.compute_major >= 7 && device.multiprocessors > 0 && device.name[0] != '\0');
    OK(gpumem_device_get_attribute(0, 10, &warp_size));
    CHECK(warp_size == 32);
    OK(gpumem_context_get_info(context, &info));
    CHECK(info.device == 0 && info.raw != NULL);
    OK(gpumem_context_get_device_memory(context, &free_bytes, &total_bytes));
    CHECK(free_bytes > 0 && free_bytes <= total_bytes && device.total_bytes >= free_bytes);
    OK(gpumem_context_make_current(context));
    OK(gpumem_context_status(context));
}

/* The library must neither read nor write what follows a struct of this release's size. */
static void use_struct_sizes(void) {
    struct {
        gpumem_buffer_options_t options;
        unsigned char after_options[64];
        gpumem_buffer_info_t info;
        unsigned char after_info[64];
    } packed;
    gpumem_buffer_t buffer;
    memset(&packed, 0xEE, sizeof packed);
    packed.options = (gpumem_buffer_options_t){.struct_size = sizeof packed.options};
    packed.info = (gpumem_buffer_info_t){.struct_size = sizeof packed.info};
    OK(gpumem_buffer_alloc(context, 7, &packed.options, &buffer));
    OK(gpumem_buffer_get_info(buffer, &packed.info));
    CHECK(packed.info.size == 7 && packed.info.struct_size == sizeof packed.info);
    CHECK(memcmp(packed.after_info, packed.after_options, sizeof packed.after_info) == 0);
    OK(gpumem_buffer_free(buffer));
}

static void add_labelled_size(void *total, const gpumem_block_info_t *block) {
    if (block->kind == GPUMEM_MEMORY_DEVICE && strcmp(block->label, "cache") == 0) {
        *(size_t *)total += block->size;
    }
}

static void drop_cache(void *cache, uint32_t kind, uint64_t size) {
    CHECK(kind == GPUMEM_MEMORY_DEVICE && size >= 40 * MIB);
    OK(gpumem_buffer_free(*(gpumem_buffer_t *)cache));
    *(gpumem_buffer_t *)cache = NULL;
}

static void use_limits(void) {
    const gpumem_context_options_t options = {.struct_size = sizeof options,
                                              .limit_bytes = 64 * MIB};
    const gpumem_buffer_options_t labelled = {.struct_size = sizeof labelled, .label = "cache"};
    gpumem_context_t small;
    gpumem_buffer_t cache, buffer;
    size_t total = 0;
    OK(gpumem_context_create(&options, &small));
    OK(gpumem_buffer_alloc(small, 40 * MIB, &labelled, &cache));
    OK(gpumem_context_snapshot(small, GPUMEM_MEMORY_DEVICE, add_labelled_size, &total));
    CHECK(total == 40 * MIB);
    CHECK(gpumem_buffer_alloc(small, 40 * MIB, NULL, &buffer) == GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    const gpumem_pool_stats_t stats = stats_of(small);
    CHECK(buffer == NULL && stats.failed_allocations == 1 && stats.limit_bytes == 64 * MIB);
    CHECK(stats.live_blocks == 1 && stats.live_bytes == 40 * MIB);
    CHECK(stats.reserved_bytes >= 40 * MIB && stats.peak_reserved_bytes <= 64 * MIB);

    OK(gpumem_context_set_pressure_callback(small, drop_cache, &cache));
    OK(gpumem_buffer_alloc(small, 40 * MIB, NULL, &buffer));
    CHECK(cache == NULL);
    OK(gpumem_buffer_free(buffer));
    OK(gpumem_context_trim(small, 0));
    OK(gpumem_context_reset_peaks(small));
    CHECK(stats_of(small).reserved_bytes == 0 && stats_of(small).peak_live_bytes == 0);
    OK(gpumem_context_set_limit(small, 128 * MIB));
    CHECK(stats_of(small).limit_bytes == 128 * MIB);
    OK(gpumem_context_free(small));
}

static void use_shared_context(void) {
    const gpumem_context_options_t options = {.struct_size = sizeof options,
                                              .flags = GPUMEM_CONTEXT_SHARED};
    gpumem_context_t first, second;
    gpumem_buffer_t buffer;
    OK(gpumem_context_create(&options, &first));
    OK(gpumem_context_create(&options, &second));
    OK(gpumem_buffer_from_host(first, counting, BYTES, NULL, &buffer));
    CHECK(stats_of(second).live_bytes == BYTES);
    OK(gpumem_context_free_async(first));
    OK(gpumem_context_free(second));
    CHECK(word_at(buffer, 9) == 9);
    OK(gpumem_buffer_free(buffer));
    CHECK(gpumem_buffer_free(buffer) == GPUMEM_ERROR_INVALID_HANDLE);
    OK(gpumem_buffer_free(NULL));
}

static void use_buffers(void) {
    const gpumem_buffer_options_t growing = {
        .struct_size = sizeof growing, .alignment = 4096, .label = "log", .max_size = 8 * MIB};
    const uint32_t pattern = 0xABCD0123;
    gpumem_buffer_t buffer, slice;
    void *before, *after;
    CHECK(gpumem_buffer_alloc_array(context, SIZE_MAX, 2, NULL, &buffer) ==
          GPUMEM_ERROR_OUT_OF_RANGE);
    OK(gpumem_buffer_alloc_array(context, WORDS, 4, &growing, &buffer));
    OK(gpumem_buffer_write(buffer, 0, counting, BYTES));
    CHECK(gpumem_buffer_write(buffer, 1, counting, BYTES) == GPUMEM_ERROR_OUT_OF_RANGE);
    OK(gpumem_buffer_slice(buffer, 40, 8, &slice));
    OK(gpumem_buffer_fill(slice, 4, 4, &pattern, 4));
    CHECK(word_at(slice, 0) == 10 && word_at(buffer, 11) == pattern && word_at(buffer, 12) == 12);
    OK(gpumem_buffer_free_async(slice));

    OK(gpumem_buffer_get_address(buffer, &before));
    OK(gpumem_buffer_resize(buffer, 5 * MIB, stream));
    OK(gpumem_buffer_get_address(buffer, &after));
    CHECK(before == after && (uintptr_t)after % 4096 == 0 && word_at(buffer, 255) == 255);
    const gpumem_buffer_info_t info = info_of(buffer);
    CHECK(info.size == 5 * MIB && strcmp(info.label, "log") == 0 && info.device == 0);
    CHECK(info.kind == GPUMEM_MEMORY_DEVICE && info.ownership == GPUMEM_OWNERSHIP_POOL);
    OK(gpumem_buffer_free(buffer));

    OK(gpumem_buffer_detach(upload_counting(), &before));
    OK(gpumem_buffer_attach(before, BYTES, &buffer));
    CHECK(word_at(buffer, 3) == 3);
    OK(gpumem_buffer_free(buffer));
}

/* The work goes back and forth between two streams, with no event to order it. */
static void use_copies(void) {
    const gpumem_buffer_t device = allocate(BYTES, GPUMEM_MEMORY_DEVICE, NULL, NULL);
    const gpumem_buffer_t pinned = allocate(BYTES, GPUMEM_MEMORY_PINNED, NULL, NULL);
    const gpumem_buffer_t managed = allocate(BYTES, GPUMEM_MEMORY_MANAGED, NULL, NULL);
    const uint32_t seven = 7;
    void *address;
    OK(gpumem_copy_set_threads(2));
    OK_IF_SUPPORTED(gpumem_buffer_advise(managed, GPUMEM_ADVICE_PREFERRED_LOCATION, 0));
    OK(gpumem_buffer_write_async(device, 0, counting, BYTES, stream));
    OK(gpumem_buffer_fill_async(device, 0, 4, &seven, 4, NULL));
    OK(gpumem_buffer_copy_async(managed, device, stream));
    OK_IF_SUPPORTED(gpumem_buffer_prefetch(managed, GPUMEM_LOCATION_HOST, stream));
    OK(gpumem_buffer_copy_range_async(pinned, 4, managed, 0, 8, NULL));
    OK(gpumem_buffer_copy_range(pinned, 12, device, 400, 4));
    OK(gpumem_buffer_wait(pinned, FOREVER));
    OK(gpumem_buffer_get_address(pinned, &address));
    CHECK(memcmp(address, (uint32_t[]){0, 7, 1, 100, 0}, 20) == 0);
    OK(gpumem_buffer_copy(pinned, device));
    CHECK(word_at(pinned, 200) == 200 && info_of(pinned).kind == GPUMEM_MEMORY_PINNED);

    uint32_t corner[4];
    gpumem_pitched_copy_t box = {.struct_size = sizeof box,
                                 .width = 8,
                                 .height = 2,
                                 .destination = {.host = corner},
                                 .source = {.buffer = device, .offset = 68},
                                 .source_row_pitch = 64};
    OK(gpumem_copy_pitched(&box));
    CHECK(memcmp(corner, (uint32_t[]){17, 18, 33, 34}, 16) == 0);
    box.destination = (gpumem_place_t){.buffer = pinned};
    OK(gpumem_copy_pitched_async(&box, stream));
    CHECK(word_at(pinned, 2) == 33);

    const gpumem_copy_t up[] = {{{device, NULL, 0}, {NULL, counting, 200}, 4},
                                {{device, NULL, 4}, {pinned, NULL, 12}, 4}};
    const gpumem_copy_t down[] = {{{NULL, corner, 0}, {device, NULL, 4}, 4},
                                  {{NULL, corner, 4}, {device, NULL, 0}, 4}};
    OK(gpumem_copy_batch_async(up, 2, stream));
    OK(gpumem_copy_batch(down, 2));
    CHECK(corner[0] == 34 && corner[1] == 50);
    OK(gpumem_buffer_free(device));
    OK(gpumem_buffer_free(pinned));
    OK(gpumem_buffer_free(managed));
}

static void use_streams_and_events(void) {
    const gpumem_event_options_t timed = {.struct_size = sizeof timed,
                                          .flags = GPUMEM_EVENT_TIMING};
    gpumem_stream_info_t stream_info = {.struct_size = sizeof stream_info};
    gpumem_event_info_t event_info = {.struct_size = sizeof event_info};
    gpumem_stream_t borrowed_stream, default_stream;
    gpumem_event_t start, end, borrowed_event;
    int calls = 0;
    int32_t done;
    double seconds = -1;
    OK(gpumem_stream_get_info(stream, &stream_info));
    OK(gpumem_stream_borrow(context, stream_info.raw, &borrowed_stream));
    OK(gpumem_context_get_default_stream(context, &default_stream));
    OK(gpumem_event_create(context, &timed, &start));
    OK(gpumem_event_create(context, &timed, &end));
    OK(gpumem_event_record(start, borrowed_stream));
    OK(gpumem_stream_wait_event(default_stream, start));
    OK(gpumem_event_record(end, default_stream));
    OK(gpumem_stream_add_callback(default_stream, count_success, &calls));
    OK(gpumem_stream_wait(default_stream, FOREVER));
    OK(gpumem_event_wait(end, FOREVER));
    OK(gpumem_event_get_elapsed(start, end, &seconds));
    OK(gpumem_event_get_info(end, &event_info));
    OK(gpumem_event_borrow(context, event_info.raw, &borrowed_event));
    OK(gpumem_event_query(borrowed_event, &done));
    CHECK(calls == 1 && done == 1 && seconds >= 0);
    OK(gpumem_event_free(borrowed_event));
    OK(gpumem_event_free(end));
    OK(gpumem_event_free_async(start));
    OK(gpumem_stream_free(borrowed_stream));
    OK(gpumem_stream_free_async(default_stream));
}

static void use_foreign_memory(void) {
    const gpumem_foreign_options_t read_only = {.struct_size = sizeof read_only,
                                                .flags = GPUMEM_BUFFER_READ_ONLY,
                                                .producer_stream = stream};
    const gpumem_buffer_t owner = upload_counting();
    gpumem_buffer_t buffer;
    void *address, *host;
    int releases = 0;
    OK(gpumem_buffer_begin_use(owner, GPUMEM_ACCESS_READ_WRITE, stream, &address));
    OK(gpumem_buffer_end_use(owner, GPUMEM_ACCESS_READ_WRITE, stream));
    OK(gpumem_buffer_borrow(context, (char *)address + 8, 16, &read_only, &buffer));
    CHECK(word_at(buffer, 0) == 2 && info_of(buffer).ownership == GPUMEM_OWNERSHIP_BORROWED);
    CHECK(gpumem_buffer_write(buffer, 0, counting, 4) == GPUMEM_ERROR_READ_ONLY);
    OK(gpumem_buffer_free(buffer));
    OK(gpumem_buffer_adopt(context, address, BYTES, NULL, count_success, &releases, &buffer));
    CHECK(info_of(buffer).ownership == GPUMEM_OWNERSHIP_ADOPTED && releases == 0);
    OK(gpumem_buffer_free(buffer));
    CHECK(releases == 1);

    CHECK(posix_memalign(&host, 65536, 65536) == 0);
    memset(host, 0, 65536);
    OK(gpumem_buffer_register(context, host, 65536, NULL, NULL, NULL, &buffer));
    OK(gpumem_buffer_copy_range_async(buffer, 0, owner, 0, BYTES, stream));
    OK(gpumem_buffer_free(buffer));
    CHECK(memcmp(host, counting, BYTES) == 0);
    free(host);
    OK(gpumem_buffer_free(owner));
}

static void use_pointers(void) {
    gpumem_stream_info_t info = {.struct_size = sizeof info};
    gpumem_private_pool_t pool, unused_pool;
    void *address, *private_address;
    OK(gpumem_stream_get_info(stream, &info));
    OK(gpumem_pointer_alloc(context, 1000, info.raw, &address));
    CHECK(address != NULL && (uintptr_t)address % 256 == 0);
    OK(gpumem_pointer_note_use(address, NULL));
    OK(gpumem_private_pool_create(context, &pool));
    OK(gpumem_context_begin_foreign_capture(context));
    OK(gpumem_private_pool_alloc(pool, 1000, info.raw, &private_address));
    OK(gpumem_context_end_foreign_capture(context));
    CHECK(gpumem_context_end_foreign_capture(context) == GPUMEM_ERROR_INVALID_STATE);
    CHECK(private_address != NULL && private_address != address);
    OK(gpumem_pointer_free_async(private_address));
    OK(gpumem_pointer_free_async(address));
    CHECK(gpumem_pointer_note_use(address, NULL) == GPUMEM_ERROR_NOT_FOUND);
    OK(gpumem_private_pool_free(pool));
    OK(gpumem_private_pool_create(context, &unused_pool));
    OK(gpumem_private_pool_free_async(unused_pool));
    OK(gpumem_context_forget_stream(context, NULL));
}

static void use_kernels_and_graphs(void) {
    const gpumem_kernel_t scale = find_kernel("scale");
    const gpumem_buffer_t in = upload_counting();
    const gpumem_buffer_t out = allocate(BYTES, GPUMEM_MEMORY_DEVICE, stream, "out");
    const uint32_t factor = 3, count = WORDS, thousand = 1000;
    const gpumem_argument_t arguments[] = {
        {.kind = GPUMEM_ARGUMENT_BUFFER, .buffer = out},
        {.kind = GPUMEM_ARGUMENT_BUFFER, .access = GPUMEM_ACCESS_READ, .buffer = in},
        {.kind = GPUMEM_ARGUMENT_VALUE, .value = &factor, .size = 4},
        {.kind = GPUMEM_ARGUMENT_VALUE, .value = &count, .size = 4},
    };
    const gpumem_launch_options_t launch = {
        .struct_size = sizeof launch, .grid = {4}, .block = {64}, .stream = stream};
    gpumem_kernel_t missing;
    gpumem_buffer_t bias;
    gpumem_graph_t graph;
    size_t sizes[4], parameters;
    CHECK(gpumem_module_get_kernel(module, "missing", &missing) == GPUMEM_ERROR_NOT_FOUND);
    const gpumem_status_t listed = gpumem_kernel_get_parameter_sizes(scale, sizes, 4, &parameters);
    CHECK(listed == GPUMEM_ERROR_UNSUPPORTED ||
          (listed == GPUMEM_SUCCESS && parameters == 4 && sizes[1] == 8 && sizes[2] == 4));
    OK(gpumem_module_get_global(module, "bias", GPUMEM_ACCESS_READ, &bias));
    OK(gpumem_kernel_launch(scale, &launch, arguments, 4));
    CHECK(word_at(out, 255) == 765);

    OK(gpumem_stream_begin_capture(stream));
    OK(gpumem_kernel_launch(scale, &launch, arguments, 4));
    OK(gpumem_stream_end_capture(stream, &graph));
    OK(gpumem_kernel_free_async(scale));
    OK(gpumem_buffer_free_async(in));
    OK(gpumem_buffer_write(bias, 0, &thousand, 4));
    OK(gpumem_graph_launch(graph, stream));
    CHECK(word_at(out, 255) == 1765 && info_of(bias).ownership == GPUMEM_OWNERSHIP_MODULE);
    OK(gpumem_graph_free(graph));
    CHECK(gpumem_graph_free_async(graph) == GPUMEM_ERROR_INVALID_HANDLE);
    OK(gpumem_buffer_free(bias));
    OK(gpumem_buffer_free(out));
}

static void load_from_memory(const char *path) {
    static char image[4 * MIB];
    gpumem_module_t copy;
    FILE *file = fopen(path, "rb");
    CHECK(file != NULL);
    const size_t size = fread(image, 1, sizeof image, file);
    CHECK(feof(file) && fclose(file) == 0);
    CHECK(gpumem_module_load(context, "nonsense", 8, &copy) == GPUMEM_ERROR_INVALID_MODULE);
    OK(gpumem_module_load(context, image, size, &copy));
    OK(gpumem_module_free_async(copy));
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    use_statuses();
    start(argv[1]);
    load_from_memory(argv[1]);
    use_devices();
    use_struct_sizes();
    use_limits();
    use_shared_context();
    use_buffers();
    use_copies();
    use_streams_and_events();
    use_foreign_memory();
    use_pointers();
    use_kernels_and_graphs();
    OK(gpumem_context_wait(context, FOREVER));
    OK(gpumem_context_free(context));
    OK(gpumem_module_free(module));
    OK(gpumem_stream_free(stream));
    return finish();
}
