/* transfers MODULE: a pipeline, registered memory, a pitched copy and a batch. */
#include "example.h"

#include <string.h>

static void run_a_pipeline(gpumem_context_t context, gpumem_kernel_t add) {
    enum { CHUNKS = 8, COUNT = 16384 };
    static float data[CHUNKS][COUNT];
    const size_t size = sizeof data[0];
    for (unsigned i = 0; i < CHUNKS * COUNT; ++i) {
        data[i / COUNT][i % COUNT] = (float)i;
    }

    const gpumem_buffer_options_t pinned = {.struct_size = sizeof pinned,
                                            .kind = GPUMEM_MEMORY_PINNED};
    gpumem_buffer_t inputs[2], outputs[2], results;
    gpumem_stream_t up, compute, down;
    check(gpumem_buffer_alloc(context, sizeof data, &pinned, &results));
    for (unsigned slot = 0; slot < 2; ++slot) {
        check(gpumem_buffer_alloc(context, size, NULL, &inputs[slot]));
        check(gpumem_buffer_alloc(context, size, NULL, &outputs[slot]));
    }
    check(gpumem_stream_create(context, NULL, &up));
    check(gpumem_stream_create(context, NULL, &compute));
    check(gpumem_stream_create(context, NULL, &down));

    for (size_t chunk = 0; chunk < CHUNKS; ++chunk) {
        gpumem_buffer_t input = inputs[chunk % 2], output = outputs[chunk % 2];
        check(gpumem_buffer_write_async(input, 0, data[chunk], size, up));
        launch_add(add, input, input, output, COUNT, compute);
        check(gpumem_buffer_copy_range_async(results, chunk * size, output, 0, size, down));
    }
    void *address;
    check(gpumem_buffer_get_address(results, &address)); /* waits for every download */

    const float *doubled = address;
    for (unsigned i = 0; i < CHUNKS * COUNT; ++i) {
        require(doubled[i] == 2.0F * (float)i, "the pipeline gave a wrong value");
    }
    check(gpumem_stream_free(down));
    check(gpumem_stream_free(compute));
    check(gpumem_stream_free(up));
    for (unsigned slot = 0; slot < 2; ++slot) {
        check(gpumem_buffer_free(outputs[slot]));
        check(gpumem_buffer_free(inputs[slot]));
    }
    check(gpumem_buffer_free(results));
}

static void download_to_registered_memory(gpumem_context_t context) {
    const size_t size = 1 << 20;
    unsigned char *array = calloc(size, 1);
    require(array != NULL, "out of host memory");
    gpumem_buffer_t results;
    check(gpumem_buffer_alloc(context, size, NULL, &results));
    check(gpumem_buffer_fill_async(results, 0, size, "R", 1, NULL));

    gpumem_buffer_t host;
    check(gpumem_buffer_register(context, array, size, NULL, NULL, NULL, &host));
    check(gpumem_buffer_copy_async(host, results, NULL));
    check(gpumem_buffer_wait(host, GPUMEM_WAIT_FOREVER));
    require(array[0] == 'R' && array[size - 1] == 'R', "the results have not come");
    check(gpumem_buffer_free(host));
    free(array); /* only now */

    check(gpumem_buffer_free(results));
}

static void upload_a_tile(gpumem_context_t context) {
    static uint32_t image[720][1280], copied[480][640];
    const size_t x = 100, y = 50;
    for (uint32_t i = 0; i < 720 * 1280; ++i) {
        image[i / 1280][i % 1280] = i;
    }
    gpumem_buffer_t tile;
    check(gpumem_buffer_alloc(context, sizeof copied, NULL, &tile));

    /* A tile of 640 x 480 pixels, from (x, y) in a host image to a packed buffer. */
    const size_t pixel = sizeof(uint32_t), image_pitch = 1280 * pixel;
    const gpumem_pitched_copy_t copy = {
        .struct_size = sizeof copy,
        .width = 640 * pixel,
        .height = 480,
        .destination = {.buffer = tile},
        .source = {.host = image, .offset = y * image_pitch + x * pixel},
        .source_row_pitch = image_pitch,
    };
    check(gpumem_copy_pitched(&copy));

    check(gpumem_buffer_read(tile, 0, copied, sizeof copied));
    for (size_t row = 0; row < 480; ++row) {
        require(memcmp(copied[row], &image[y + row][x], copy.width) == 0, "a row is wrong");
    }
    check(gpumem_buffer_free(tile));
}

static void require_bytes(gpumem_buffer_t buffer, const int32_t *expected, size_t size) {
    int32_t found[16];
    require(size <= sizeof found, "too many bytes to compare");
    check(gpumem_buffer_read(buffer, 0, found, size));
    require(memcmp(found, expected, size) == 0, "the batch gave wrong bytes");
}

static void upload_a_batch(gpumem_context_t context) {
    int32_t new_rows[] = {0, 2, 5}, new_columns[] = {1, 4, 0, 2, 3};
    gpumem_buffer_t rows, columns;
    check(gpumem_buffer_alloc(context, sizeof new_rows, NULL, &rows));
    check(gpumem_buffer_alloc(context, sizeof new_columns, NULL, &columns));

    const gpumem_copy_t copies[] = {
        {.destination.buffer = rows, .source.host = new_rows, .size = sizeof new_rows},
        {.destination.buffer = columns, .source.host = new_columns, .size = sizeof new_columns},
    };
    check(gpumem_copy_batch(copies, 2));

    require_bytes(rows, new_rows, sizeof new_rows);
    require_bytes(columns, new_columns, sizeof new_columns);
    check(gpumem_buffer_free(columns));
    check(gpumem_buffer_free(rows));
}

int main(int argc, char **argv) {
    require(argc == 2, "usage: transfers MODULE");
    gpumem_context_t context;
    check(gpumem_context_create(NULL, &context));
    gpumem_kernel_t add = load_kernel(context, argv[1], "add");

    run_a_pipeline(context, add);
    download_to_registered_memory(context);
    upload_a_tile(context);
    upload_a_batch(context);

    check(gpumem_kernel_free(add));
    check(gpumem_context_free(context));
    return EXIT_SUCCESS;
}
