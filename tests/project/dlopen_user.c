/* Uses gpumem as a foreign function interface does: with no header, by dlopen alone. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct functions {
    int32_t (*context_create)(const void *options, void **out);
    int32_t (*context_free)(void *context);
    int32_t (*buffer_alloc)(void *context, size_t size, const void *options, void **out);
    int32_t (*buffer_write)(void *buffer, size_t offset, const void *source, size_t size);
    int32_t (*buffer_read)(void *buffer, size_t offset, void *destination, size_t size);
    int32_t (*buffer_free)(void *buffer);
    const char *(*last_error_message)(void);
};

static void fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

/* C99 has no cast from an object pointer to a function pointer. */
static void find(void *library, const char *name, void *out) {
    void *symbol = dlsym(library, name);
    if (symbol == NULL) {
        fail(dlerror());
    }
    memcpy(out, &symbol, sizeof symbol);
}

static void round_trip(const char *path, const char *buffer_free, const char *context_free) {
    const char sent[] = "round trip";
    char received[sizeof sent] = "";
    struct functions gpumem;
    void *context = NULL;
    void *buffer = NULL;

    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library == NULL) {
        fail(dlerror());
    }
    find(library, "gpumem_context_create", &gpumem.context_create);
    find(library, context_free, &gpumem.context_free);
    find(library, "gpumem_buffer_alloc", &gpumem.buffer_alloc);
    find(library, "gpumem_buffer_write", &gpumem.buffer_write);
    find(library, "gpumem_buffer_read", &gpumem.buffer_read);
    find(library, buffer_free, &gpumem.buffer_free);
    find(library, "gpumem_last_error_message", &gpumem.last_error_message);

    if (gpumem.context_create(NULL, &context) ||
        gpumem.buffer_alloc(context, sizeof sent, NULL, &buffer) ||
        gpumem.buffer_write(buffer, 0, sent, sizeof sent) ||
        gpumem.buffer_read(buffer, 0, received, sizeof received) || gpumem.buffer_free(buffer) ||
        gpumem.context_free(context)) {
        fail(gpumem.last_error_message());
    }
    if (dlclose(library) != 0) {
        fail(dlerror());
    }
    puts(received);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fail("usage: dlopen_user LIBRARY");
    }
    round_trip(argv[1], "gpumem_buffer_free", "gpumem_context_free");
    /* These frees leave work to the library's own thread, which dlclose must not pull away. */
    round_trip(argv[1], "gpumem_buffer_free_async", "gpumem_context_free_async");
    round_trip(argv[1], "gpumem_buffer_free", "gpumem_context_free");
    return 0;
}
