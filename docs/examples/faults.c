/* faults MODULE: a kernel faults, the message names the suspects, and the data is rescued. */
#include "example.h"

enum { COUNT = 1000 };

static void launch_wild_write(gpumem_kernel_t mark, gpumem_buffer_t table, gpumem_stream_t stream) {
    const unsigned long long index = 1ULL << 45;
    const gpumem_launch_options_t launch = {.struct_size = sizeof launch, .stream = stream};
    const gpumem_argument_t arguments[] = {
        {.kind = GPUMEM_ARGUMENT_BUFFER, .buffer = table},
        {.kind = GPUMEM_ARGUMENT_VALUE, .value = &index, .size = sizeof index},
    };
    const gpumem_status_t status = gpumem_kernel_launch(mark, &launch, arguments, 2);
    if (status != GPUMEM_ERROR_DEVICE_FAULT) { /* the launch itself may be the first to see it */
        check(status);
    }
}

static void rescue(gpumem_buffer_t weights, const float *expected) {
    float saved[COUNT];
    uint32_t state;
    check(gpumem_buffer_rescue(weights, 0, saved, sizeof saved, &state));
    require(state == GPUMEM_RESCUED_CLEAN, "a kernel was writing the weights");

    for (unsigned i = 0; i < COUNT; ++i) {
        require(saved[i] == expected[i], "a rescued weight is wrong");
    }
}

int main(int argc, char **argv) {
    require(argc == 2, "usage: faults MODULE");
    float values[COUNT];
    for (unsigned i = 0; i < COUNT; ++i) {
        values[i] = (float)i;
    }
    gpumem_context_t context;
    check(gpumem_context_create(NULL, &context));
    gpumem_kernel_t add = load_kernel(context, argv[1], "add");
    gpumem_kernel_t mark = load_kernel(context, argv[1], "mark");

    const gpumem_stream_options_t training = {.struct_size = sizeof training, .label = "training"};
    gpumem_buffer_options_t options = {.struct_size = sizeof options, .label = "weights"};
    gpumem_stream_t stream;
    gpumem_buffer_t weights, scores;
    check(gpumem_stream_create(context, &training, &stream));
    check(gpumem_buffer_from_host(context, values, sizeof values, &options, &weights));
    options.label = "scores";
    check(gpumem_buffer_alloc(context, sizeof values, &options, &scores));

    for (unsigned step = 0; step < 3; ++step) {
        launch_add(add, weights, weights, scores, COUNT, stream);
    }
    launch_wild_write(mark, scores, stream);
    require(gpumem_buffer_free(scores) == GPUMEM_ERROR_DEVICE_FAULT, "the free missed the fault");
    puts(gpumem_last_error_message());

    rescue(weights, values);

    const gpumem_status_t freed[] = {gpumem_buffer_free(weights), gpumem_stream_free(stream),
                                     gpumem_kernel_free(mark), gpumem_kernel_free(add),
                                     gpumem_context_free(context)};
    for (size_t i = 0; i < sizeof freed / sizeof *freed; ++i) {
        require(freed[i] == GPUMEM_ERROR_DEVICE_FAULT, "a later free missed the fault");
    }
    return EXIT_SUCCESS;
}
