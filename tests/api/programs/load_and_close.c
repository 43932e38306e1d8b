/* load_and_close LIBRARY DRIVER: uses gpumem through dlopen alone, and closes it with a callback
 * pending and the copy threads still awake. Prints only what went wrong. */
#include "gpumem.h"

#include <dlfcn.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition) expect(condition, #condition)
#define CALL(function, ...)                                                                        \
    EXPECT(((__typeof__(&function))dlsym(library, #function))(__VA_ARGS__) == 0)

static char large[8 << 20];
static sem_t closed;
static sem_t finished;

static void expect(int holds, const char *condition) {
    if (!holds) {
        fprintf(stderr, "failed: %s\n", condition);
        _Exit(1);
    }
}

/* Returns into the library only after it has been closed. */
static void outlast_the_close(void *user_data, gpumem_status_t status) {
    (void)user_data;
    EXPECT(status == GPUMEM_SUCCESS);
    sem_wait(&closed);
    sem_post(&finished);
}

int main(int argc, char **argv) {
    EXPECT(argc == 3);
    sem_init(&closed, 0, 0);
    sem_init(&finished, 0, 0);
    for (int round = 0; round < 2; ++round) {
        void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
        EXPECT(library != NULL);
        EXPECT(round > 0 || dlopen(argv[2], RTLD_NOW | RTLD_NOLOAD) == NULL);

        gpumem_context_t context = NULL;
        gpumem_stream_t stream = NULL;
        gpumem_buffer_t buffer = NULL;
        CALL(gpumem_context_create, NULL, &context);
        CALL(gpumem_stream_create, context, NULL, &stream);
        CALL(gpumem_buffer_alloc, context, sizeof large, NULL, &buffer);
        CALL(gpumem_buffer_write, buffer, 0, large, sizeof large);
        CALL(gpumem_buffer_write_async, buffer, 0, large, sizeof large, stream);
        CALL(gpumem_stream_add_callback, stream, outlast_the_close, NULL);
        CALL(gpumem_buffer_free_async, buffer);
        CALL(gpumem_stream_free_async, stream);
        CALL(gpumem_context_free_async, context);

        EXPECT(dlclose(library) == 0);
        sem_post(&closed);
        sem_wait(&finished);
    }
    return 0;
}
