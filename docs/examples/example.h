/* What the manual's programs share. Each ends at its first wrong status or result. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <gpumem.h>
#include <stdio.h>
#include <stdlib.h>

static inline void require(int condition, const char *complaint) {
    if (!condition) {
        fprintf(stderr, "%s\n", complaint);
        exit(EXIT_FAILURE);
    }
}

static inline void check(gpumem_status_t status) {
    if (status != GPUMEM_SUCCESS) {
        fprintf(stderr, "%s: %s\n", gpumem_status_name(status), gpumem_last_error_message());
        exit(EXIT_FAILURE);
    }
}

static inline gpumem_kernel_t load_kernel(gpumem_context_t context, const char *path,
                                          const char *name) {
    gpumem_module_t module;
    gpumem_kernel_t kernel;
    check(gpumem_module_load_file(context, path, &module));
    check(gpumem_module_get_kernel(module, name, &kernel));
    check(gpumem_module_free(module)); /* the kernel keeps it alive */
    return kernel;
}

/* Queues sum = x + y, with the kernel `add` of demo_kernels.cu. */
static inline void launch_add(gpumem_kernel_t add, gpumem_buffer_t x, gpumem_buffer_t y,
                              gpumem_buffer_t sum, unsigned count, gpumem_stream_t stream) {
    const gpumem_launch_options_t launch = {
        .struct_size = sizeof launch,
        .grid = {(count + 255) / 256},
        .block = {256},
        .stream = stream,
    };
    const gpumem_argument_t arguments[] = {
        {.kind = GPUMEM_ARGUMENT_BUFFER, .buffer = x, .access = GPUMEM_ACCESS_READ},
        {.kind = GPUMEM_ARGUMENT_BUFFER, .buffer = y, .access = GPUMEM_ACCESS_READ},
        {.kind = GPUMEM_ARGUMENT_BUFFER, .buffer = sum},
        {.kind = GPUMEM_ARGUMENT_VALUE, .value = &count, .size = sizeof count},
    };
    check(gpumem_kernel_launch(add, &launch, arguments, 4));
}

#endif /* EXAMPLE_H */
