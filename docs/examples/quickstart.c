#include <gpumem.h>
#include <stdio.h>
#include <stdlib.h>

static void check(gpumem_status_t status) {
    if (status != GPUMEM_SUCCESS) {
        fprintf(stderr, "%s: %s\n", gpumem_status_name(status), gpumem_last_error_message());
        exit(1);
    }
}

int main(void) {
    char text[] = "hello, GPU";
    gpumem_context_t context;
    gpumem_buffer_t buffer;
    check(gpumem_context_create(NULL, &context));
    check(gpumem_buffer_from_host(context, text, sizeof text, NULL, &buffer));
    check(gpumem_buffer_fill_async(buffer, 0, 1, "H", 1, NULL));
    check(gpumem_buffer_read(buffer, 0, text, sizeof text)); /* waits for the fill */
    puts(text);
    check(gpumem_context_free(context)); /* any order will do */
    check(gpumem_buffer_free(buffer));   /* a kernel's fault would be reported here */
}
