/* ordering MODULE: work on two streams, another library's work, and a graph, all with no events. */
#include "example.h"

#include <dlfcn.h>
#include <string.h>

enum { COUNT = 100000 };
static const size_t size = COUNT * sizeof(float);

static void require_all(const float *values, float expected) {
    for (unsigned i = 0; i < COUNT; ++i) {
        require(values[i] == expected, "a value is wrong");
    }
}

static void use_two_streams(gpumem_context_t context, gpumem_kernel_t add, gpumem_stream_t first,
                            gpumem_stream_t second) {
    static float result[COUNT];
    const float one = 1.0F, ten = 10.0F;
    gpumem_buffer_t x, sum;
    check(gpumem_buffer_alloc(context, size, NULL, &x));
    check(gpumem_buffer_alloc(context, size, NULL, &sum));

    check(gpumem_buffer_fill_async(x, 0, size, &one, sizeof one, first));
    launch_add(add, x, x, sum, COUNT, second); /* runs after that fill, and before the next */
    check(gpumem_buffer_fill_async(x, 0, size, &ten, sizeof ten, first));
    check(gpumem_buffer_free_async(x));
    check(gpumem_buffer_read(sum, 0, result, size)); /* waits for the kernel */
    require_all(result, 2.0F);

    check(gpumem_buffer_free(sum));
}

/* Stands for a library such as cuBLAS: it knows only raw addresses and raw streams. It takes
 * cuMemsetD8Async from the driver that gpumem opened, so that it also works on the simulator. */
static void other_library_clear(void *address, size_t bytes, void *raw_stream) {
    int (*look_up)(const char *name, void **out, int version, uint64_t flags, void *out_detail);
    int (*set_bytes)(uint64_t address, unsigned char value, size_t bytes, void *raw_stream);

    gpumem_driver_info_t info = {.struct_size = sizeof info};
    check(gpumem_driver_get_info(&info));
    void *driver = dlopen(info.path, RTLD_NOW);
    require(driver != NULL, "cannot open the driver");
    void *symbol = dlsym(driver, "cuGetProcAddress_v2");
    require(symbol != NULL, "the driver is too old");
    memcpy(&look_up, &symbol, sizeof symbol);
    require(look_up("cuMemsetD8Async", &symbol, 3020, 0, NULL) == 0, "the driver has no fill");
    memcpy(&set_bytes, &symbol, sizeof symbol);

    require(set_bytes((uintptr_t)address, 0, bytes, raw_stream) == 0, "the fill was refused");
    dlclose(driver);
}

static void declare_outside_work(gpumem_context_t context, gpumem_stream_t stream) {
    static float result[COUNT];
    const float one = 1.0F;
    gpumem_buffer_t buffer;
    check(gpumem_buffer_alloc(context, size, NULL, &buffer));
    check(gpumem_buffer_fill_async(buffer, 0, size, &one, sizeof one, NULL));

    gpumem_stream_info_t info = {.struct_size = sizeof info};
    void *address;
    check(gpumem_stream_get_info(stream, &info));
    check(gpumem_context_make_current(context));

    check(gpumem_buffer_begin_use(buffer, GPUMEM_ACCESS_READ_WRITE, stream, &address));
    other_library_clear(address, size, info.raw); /* runs after the buffer's earlier work */
    check(gpumem_buffer_end_use(buffer, GPUMEM_ACCESS_READ_WRITE, stream));

    check(gpumem_buffer_read(buffer, 0, result, size)); /* waits for the library's work */
    require_all(result, 0.0F);
    check(gpumem_buffer_free(buffer));
}

/* The graph makes output = 3 * input. */
static gpumem_graph_t capture(gpumem_context_t context, gpumem_kernel_t add, gpumem_buffer_t input,
                              gpumem_buffer_t output, gpumem_stream_t stream) {
    const gpumem_buffer_options_t options = {
        .struct_size = sizeof options, .flags = GPUMEM_BUFFER_TEMPORARY, .stream = stream};
    gpumem_buffer_t twice;
    gpumem_graph_t graph;

    check(gpumem_stream_begin_capture(stream));
    check(gpumem_buffer_alloc(context, size, &options, &twice));
    launch_add(add, input, input, twice, COUNT, stream);
    launch_add(add, input, twice, output, COUNT, stream);
    check(gpumem_buffer_free_async(twice)); /* the graph keeps the memory */
    check(gpumem_stream_end_capture(stream, &graph));
    return graph;
}

static void replay_a_graph(gpumem_context_t context, gpumem_kernel_t add, gpumem_stream_t stream) {
    static float request[COUNT], reply[COUNT];
    gpumem_buffer_t input, output;
    check(gpumem_buffer_alloc(context, size, NULL, &input));
    check(gpumem_buffer_alloc(context, size, NULL, &output));
    gpumem_graph_t graph = capture(context, add, input, output, stream);

    for (unsigned turn = 1; turn <= 3; ++turn) {
        for (unsigned i = 0; i < COUNT; ++i) {
            request[i] = (float)turn;
        }
        check(gpumem_buffer_write(input, 0, request, size));
        check(gpumem_graph_launch(graph, stream));
        check(gpumem_buffer_read(output, 0, reply, size)); /* waits for the replay */
        require_all(reply, 3.0F * (float)turn);
    }

    check(gpumem_graph_free(graph));
    check(gpumem_buffer_free(output));
    check(gpumem_buffer_free(input));
}

int main(int argc, char **argv) {
    require(argc == 2, "usage: ordering MODULE");
    gpumem_context_t context;
    gpumem_stream_t first, second;
    check(gpumem_context_create(NULL, &context));
    check(gpumem_stream_create(context, NULL, &first));
    check(gpumem_stream_create(context, NULL, &second));
    gpumem_kernel_t add = load_kernel(context, argv[1], "add");

    use_two_streams(context, add, first, second);
    declare_outside_work(context, first);
    replay_a_graph(context, add, second);

    check(gpumem_kernel_free(add));
    check(gpumem_stream_free(second));
    check(gpumem_stream_free(first));
    check(gpumem_context_free(context));
    return EXIT_SUCCESS;
}
