/* The CPU plays the other library here, on pinned memory. */
#include <gpumem_use.h>

#include <stdio.h>
#include <string.h>

int main(void) {
    const gpumem_buffer_options_t pinned = {.struct_size = sizeof pinned,
                                            .kind = GPUMEM_MEMORY_PINNED};
    gpumem_context_t context;
    gpumem_buffer_t from, to;
    if (gpumem_context_create(NULL, &context) != GPUMEM_SUCCESS ||
        gpumem_buffer_from_host(context, "copied", 7, &pinned, &from) != GPUMEM_SUCCESS ||
        gpumem_buffer_alloc(context, 7, &pinned, &to) != GPUMEM_SUCCESS) {
        return 1;
    }

    const char *result = "not copied";
    gpumem_use_t uses[] = {{.buffer = to}, {.buffer = from, .access = GPUMEM_ACCESS_READ}};
    gpumem_status_t status =
        GPUMEM_USE(uses, NULL, result = strcpy(uses[0].address, uses[1].address));
    printf("%s %s\n", gpumem_status_name(status), result);

    gpumem_buffer_free(from);
    status = GPUMEM_USE(uses, NULL, puts("this must not run"));
    puts(gpumem_status_name(status));
    return gpumem_buffer_free(to) != GPUMEM_SUCCESS ||
           gpumem_context_free(context) != GPUMEM_SUCCESS;
}
