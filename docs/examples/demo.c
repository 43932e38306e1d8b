/* demo MODULE TRACE: a tour of gpumem, from a first kernel to a rescue after a fault.
 * MODULE is demo_kernels.ptx for a GPU, or demo_kernels.sim.so for the simulator. */
#include <gpumem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB (1024.0 * 1024.0)

static void require(int condition, const char *complaint) {
    if (!condition) {
        fprintf(stderr, "demo: %s\n", complaint);
        exit(EXIT_FAILURE);
    }
}

static void check(gpumem_status_t status) {
    if (status != GPUMEM_SUCCESS) {
        fprintf(stderr, "demo: %s: %s\n", gpumem_status_name(status), gpumem_last_error_message());
        exit(EXIT_FAILURE);
    }
}

/* Prints a call with its status, which must be the expected one. */
#define SHOW(call, expected) show(#call, call, expected)

static void show(const char *call, gpumem_status_t status, gpumem_status_t expected) {
    printf("   %-48s %s\n", call, gpumem_status_name(status));
    require(status == expected, "that status was not expected");
}

static void print_indented(const char *text) {
    while (*text != '\0') {
        const int length = (int)strcspn(text, "\n");
        printf("     %.*s\n", length, text);
        text += length + (text[length] == '\n');
    }
}

static gpumem_pool_stats_t pool_stats(gpumem_context_t context) {
    gpumem_pool_stats_t stats = {.struct_size = sizeof stats};
    check(gpumem_context_get_stats(context, GPUMEM_MEMORY_DEVICE, &stats));
    return stats;
}

static void add_vectors(gpumem_context_t context, gpumem_module_t module) {
    enum { COUNT = 250000, BLOCK = 256 };
    static float host_x[COUNT], host_y[COUNT], host_sum[COUNT];
    const unsigned count = COUNT;
    for (unsigned i = 0; i < count; ++i) {
        host_x[i] = (float)i;
        host_y[i] = 2.0F * (float)i;
    }

    gpumem_stream_t stream;
    gpumem_kernel_t add;
    gpumem_buffer_t x, y, sum;
    check(gpumem_stream_create(context, NULL, &stream));
    check(gpumem_module_get_kernel(module, "add", &add));
    check(gpumem_buffer_from_host(context, host_x, sizeof host_x, NULL, &x));
    check(gpumem_buffer_from_host(context, host_y, sizeof host_y, NULL, &y));
    check(gpumem_buffer_alloc(context, sizeof host_sum, NULL, &sum));

    const gpumem_launch_options_t launch = {
        .struct_size = sizeof launch,
        .grid = {(COUNT + BLOCK - 1) / BLOCK},
        .block = {BLOCK},
        .stream = stream,
    };
    const gpumem_argument_t arguments[] = {
        {.kind = GPUMEM_ARGUMENT_BUFFER, .buffer = x, .access = GPUMEM_ACCESS_READ},
        {.kind = GPUMEM_ARGUMENT_BUFFER, .buffer = y, .access = GPUMEM_ACCESS_READ},
        {.kind = GPUMEM_ARGUMENT_BUFFER, .buffer = sum},
        {.kind = GPUMEM_ARGUMENT_VALUE, .value = &count, .size = sizeof count},
    };
    check(gpumem_kernel_launch(add, &launch, arguments, 4));

    /* No event and no stream wait: gpumem knows that the kernel uses these buffers. */
    check(gpumem_buffer_free_async(x));
    check(gpumem_buffer_free_async(y));
    check(gpumem_buffer_read(sum, 0, host_sum, sizeof host_sum));
    for (unsigned i = 0; i < count; ++i) {
        require(host_sum[i] == host_x[i] + host_y[i], "a sum is wrong");
    }
    printf("   all %u sums are right\n", count);

    check(gpumem_buffer_free(sum));
    check(gpumem_kernel_free(add));
    check(gpumem_stream_free(stream));
}

/* Each line of a trace is "a ID BYTES" to allocate, or "f ID" to free. */
static void replay_trace(gpumem_context_t context, const char *path) {
    enum { MOST_BLOCKS = 1 << 17 };
    static gpumem_buffer_t blocks[MOST_BLOCKS];
    FILE *trace = fopen(path, "r");
    require(trace != NULL, "cannot open the trace");

    size_t events = 0;
    for (char line[64]; fgets(line, sizeof line, trace) != NULL; ++events) {
        char *rest;
        const size_t id = strtoull(line + 1, &rest, 10);
        require(id < MOST_BLOCKS, "the trace has too many blocks for this demo");
        if (line[0] == 'a') {
            check(gpumem_buffer_alloc(context, strtoull(rest, NULL, 10), NULL, &blocks[id]));
        } else {
            require(line[0] == 'f', "the trace has a wrong line");
            check(gpumem_buffer_free_async(blocks[id]));
            blocks[id] = NULL;
        }
    }
    require(events > 0, "the trace is empty");
    fclose(trace);
    for (size_t id = 0; id < MOST_BLOCKS; ++id) {
        check(gpumem_buffer_free_async(blocks[id])); /* freeing NULL succeeds */
    }

    const gpumem_pool_stats_t stats = pool_stats(context);
    printf("   %zu events; at the peak, %.0f MiB were live and %.0f MiB reserved\n", events,
           (double)stats.peak_live_bytes / MIB, (double)stats.peak_reserved_bytes / MIB);
    check(gpumem_context_trim(context, 0));
}

static void free_out_of_order(void) {
    gpumem_context_t context;
    gpumem_stream_t stream;
    gpumem_buffer_t buffer;
    check(gpumem_context_create(NULL, &context));
    check(gpumem_stream_create(context, NULL, &stream));
    check(gpumem_buffer_alloc(context, 16, NULL, &buffer));

    SHOW(gpumem_context_free(context), GPUMEM_SUCCESS);
    char text[16];
    check(gpumem_buffer_write_async(buffer, 0, "still works", 12, stream));
    SHOW(gpumem_stream_free_async(stream), GPUMEM_SUCCESS);
    check(gpumem_buffer_read(buffer, 0, text, 12));
    printf("   the buffer %s\n", text);
    SHOW(gpumem_buffer_free(buffer), GPUMEM_SUCCESS);
    SHOW(gpumem_buffer_free(buffer), GPUMEM_ERROR_INVALID_HANDLE); /* twice does no harm */
}

/* No CUDA call can read these buffers any more. A helper process can. */
static void rescue(gpumem_buffer_t results, const char *expected, gpumem_buffer_t values) {
    char text[64] = "";
    unsigned first_value;
    gpumem_rescue_item_t items[] = {
        {.buffer = results, .size = strlen(expected), .destination = text},
        {.buffer = values, .size = sizeof first_value, .destination = &first_value},
    };
    SHOW(gpumem_buffer_read(results, 0, text, 1), GPUMEM_ERROR_DEVICE_FAULT);
    const gpumem_status_t status = gpumem_rescue_batch(items, 2, NULL);
    if (status == GPUMEM_ERROR_UNSUPPORTED) { /* slabs, or a device in exclusive mode */
        printf("   no rescue here: %s\n", gpumem_last_error_message());
        return;
    }
    check(status);
    show("gpumem_rescue_batch(items, 2, NULL)", status, GPUMEM_SUCCESS);
    require(strcmp(text, expected) == 0, "the rescued bytes are wrong");
    require(items[0].state == GPUMEM_RESCUED_CLEAN, "the results should be clean");
    require(items[1].state == GPUMEM_RESCUED_BEING_WRITTEN, "the values should be in doubt");
    printf("     results: \"%s\", clean; values: being written\n", text);
}

static void fault_and_free(gpumem_context_t context, gpumem_module_t module) {
    const gpumem_buffer_options_t on_host = {.struct_size = sizeof on_host,
                                             .kind = GPUMEM_MEMORY_PINNED};
    const gpumem_stream_options_t labelled = {.struct_size = sizeof labelled, .label = "compute"};
    gpumem_stream_t stream;
    gpumem_kernel_t mark;
    gpumem_buffer_t values, pinned, results;
    const char work[] = "a week of work";
    check(gpumem_buffer_from_host(context, work, sizeof work, NULL, &results));
    check(gpumem_stream_create(context, &labelled, &stream));
    check(gpumem_module_get_kernel(module, "mark", &mark));
    check(gpumem_buffer_alloc(context, 1 << 30, NULL, &values));
    check(gpumem_buffer_alloc(context, 1 << 20, &on_host, &pinned));

    const unsigned long long wild_index = 1ULL << 45;
    const gpumem_launch_options_t launch = {.struct_size = sizeof launch, .stream = stream};
    const gpumem_argument_t arguments[] = {
        {.kind = GPUMEM_ARGUMENT_BUFFER, .buffer = values},
        {.kind = GPUMEM_ARGUMENT_VALUE, .value = &wild_index, .size = sizeof wild_index},
    };
    gpumem_kernel_launch(mark, &launch, arguments, 2); /* the fault may show here, or later */
    const double held_before = (double)pool_stats(context).reserved_bytes / MIB;
    SHOW(gpumem_stream_wait(stream, GPUMEM_WAIT_FOREVER), GPUMEM_ERROR_DEVICE_FAULT);
    print_indented(gpumem_last_error_message());
    rescue(results, work, values);

    /* Each free reports the fault, and each still does its job. */
    SHOW(gpumem_buffer_free(values), GPUMEM_ERROR_DEVICE_FAULT);
    SHOW(gpumem_buffer_free(results), GPUMEM_ERROR_DEVICE_FAULT);
    SHOW(gpumem_buffer_free(pinned), GPUMEM_ERROR_DEVICE_FAULT);
    SHOW(gpumem_kernel_free(mark), GPUMEM_ERROR_DEVICE_FAULT);
    SHOW(gpumem_module_free(module), GPUMEM_ERROR_DEVICE_FAULT);
    SHOW(gpumem_stream_free(stream), GPUMEM_ERROR_DEVICE_FAULT);
    SHOW(gpumem_context_trim(context, 0), GPUMEM_ERROR_DEVICE_FAULT);

    const double held_after = (double)pool_stats(context).reserved_bytes / MIB;
    printf("     device memory held: %.0f MiB before, %.0f MiB now\n", held_before, held_after);
    require(held_after == 0, "the memory did not come back");
    SHOW(gpumem_context_free(context), GPUMEM_ERROR_DEVICE_FAULT);
}

int main(int argc, char **argv) {
    require(argc == 3, "usage: demo MODULE TRACE");
    gpumem_device_info_t device = {.struct_size = sizeof device};
    gpumem_context_t context;
    gpumem_module_t module;
    check(gpumem_device_get_info(0, &device));
    check(gpumem_context_create(NULL, &context));
    check(gpumem_module_load_file(context, argv[1], &module));
    printf("gpumem %s on %s\n", gpumem_version_string(), device.name);

    puts("\n1. Add two vectors on a non-blocking stream");
    add_vectors(context, module);
    puts("\n2. Replay a trace of real allocations");
    replay_trace(context, argv[2]);
    puts("\n3. Free out of order");
    free_out_of_order();
    puts("\n4. Make a kernel fault, rescue the data, then free everything");
    fault_and_free(context, module);
    return EXIT_SUCCESS;
}
