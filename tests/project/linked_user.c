/* A user's program, built against an installed gpumem with pkg-config. */
#include <gpumem.h>

#include <stdio.h>

int main(void) {
    const char sent[] = "round trip";
    char received[sizeof sent] = "";
    gpumem_context_t context = NULL;
    gpumem_buffer_t buffer = NULL;

    if (gpumem_context_create(NULL, &context) ||
        gpumem_buffer_alloc(context, sizeof sent, NULL, &buffer) ||
        gpumem_buffer_write(buffer, 0, sent, sizeof sent) ||
        gpumem_buffer_read(buffer, 0, received, sizeof received) || gpumem_context_free(context) ||
        gpumem_buffer_free(buffer)) {
        fprintf(stderr, "%s\n", gpumem_last_error_message());
        return 1;
    }
    printf("gpumem %s: %s\n", gpumem_version_string(), received);
    return 0;
}
