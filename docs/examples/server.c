/* server MODULE: a request loop that knows which errors it can survive.
 *
 * Each line of input is a request, "LENGTH INDEX": make a table of LENGTH floats on the GPU and
 * mark the one at INDEX. Too great a length fails only that request. A wild index makes the kernel
 * fault, which no process can recover from, so the server exits for its supervisor to restart. */
#include <gpumem.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXIT_PLEASE_RESTART = 75 };

static gpumem_status_t serve(gpumem_context_t context, gpumem_kernel_t mark, size_t length,
                             unsigned long long index) {
    gpumem_buffer_t table;
    gpumem_status_t status =
        gpumem_buffer_alloc_array(context, length, sizeof(float), NULL, &table);
    if (status != GPUMEM_SUCCESS) {
        return status;
    }
    const gpumem_argument_t arguments[] = {
        {.kind = GPUMEM_ARGUMENT_BUFFER, .buffer = table},
        {.kind = GPUMEM_ARGUMENT_VALUE, .value = &index, .size = sizeof index},
    };
    status = gpumem_kernel_launch(mark, NULL, arguments, 2);

    /* The free waits for the kernel and reports its fault. The handle is gone either way. */
    const gpumem_status_t freed = gpumem_buffer_free(table);
    return freed != GPUMEM_SUCCESS ? freed : status;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: server MODULE < REQUESTS\n");
        return EXIT_FAILURE;
    }
    gpumem_context_t context;
    gpumem_module_t module;
    gpumem_kernel_t mark;
    if (gpumem_context_create(NULL, &context) != GPUMEM_SUCCESS ||
        gpumem_module_load_file(context, argv[1], &module) != GPUMEM_SUCCESS ||
        gpumem_module_get_kernel(module, "mark", &mark) != GPUMEM_SUCCESS) {
        fprintf(stderr, "cannot start: %s\n", gpumem_last_error_message());
        return EXIT_FAILURE;
    }

    char request[64];
    while (fgets(request, sizeof request, stdin) != NULL) {
        char *rest;
        const size_t length = strtoull(request, &rest, 10);
        const unsigned long long index = strtoull(rest, NULL, 10);
        const gpumem_status_t status = serve(context, mark, length, index);
        puts(gpumem_status_name(status));
        fflush(stdout);

        if (gpumem_status_is_fatal(status)) {
            /* Nothing needs freeing first: the exit returns it all. */
            fprintf(stderr, "exiting for a restart: %s\n", gpumem_last_error_message());
            return EXIT_PLEASE_RESTART;
        }
        if (status != GPUMEM_SUCCESS) {
            fprintf(stderr, "carrying on: %s\n", gpumem_last_error_message());
        }
    }

    gpumem_kernel_free(mark);
    gpumem_module_free(module);
    return gpumem_context_free(context) == GPUMEM_SUCCESS ? EXIT_SUCCESS : EXIT_FAILURE;
}
