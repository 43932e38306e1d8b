/* A producer passes 1,000 frames to a consumer in another process, through a ring of three buffers.
 * Usage: frames KERNELS [producer | consumer], where the side that is named is killed half-way. */
#define _POSIX_C_SOURCE 200809L
#include "example.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FRAMES = 1000, SLOTS = 3, PIXELS = 320 * 240, FRAME_BYTES = PIXELS * sizeof(unsigned) };

struct side {
    const char *name;
    int is_doomed;
    gpumem_context_t context;
    gpumem_kernel_t dawdle;
    gpumem_kernel_t kernel;
    gpumem_buffer_t wrong_pixels; /* the consumer's count of them */
    gpumem_buffer_t ring[SLOTS];
};

static void offer_ring(struct side *side, int socket) {
    const gpumem_buffer_options_t own_pages = {.struct_size = sizeof own_pages,
                                               .flags = GPUMEM_BUFFER_OWN_PAGES};
    const gpumem_send_options_t read_only = {.struct_size = sizeof read_only,
                                             .flags = GPUMEM_SHARE_READ_ONLY};
    for (int slot = 0; slot < SLOTS; ++slot) {
        gpumem_buffer_t memory;
        check(gpumem_buffer_alloc(side->context, FRAME_BYTES, &own_pages, &memory));
        check(gpumem_buffer_send_paired(memory, socket, &read_only, &side->ring[slot]));
        check(gpumem_buffer_free_async(memory)); /* the paired handle keeps it */
    }
}

static void accept_ring(struct side *side, int socket) {
    for (int slot = 0; slot < SLOTS; ++slot) {
        check(gpumem_buffer_receive(side->context, socket, NULL, &side->ring[slot]));
        check(gpumem_buffer_hand_over(side->ring[slot])); /* there is nothing in it yet */
    }
}

/* Queues a slow kernel, and then the one that draws or inspects the frame. */
static void queue_work(const struct side *side, gpumem_buffer_t pixels, unsigned frame) {
    const long long ticks = 500000;
    const gpumem_argument_t delay = {
        .kind = GPUMEM_ARGUMENT_VALUE, .value = &ticks, .size = sizeof ticks};
    check(gpumem_kernel_launch(side->dawdle, NULL, &delay, 1));

    const unsigned count = PIXELS;
    const int inspects = side->wrong_pixels != NULL;
    const gpumem_launch_options_t launch = {.struct_size = sizeof launch, .block = {256}};
    const gpumem_argument_t arguments[] = {
        {.kind = GPUMEM_ARGUMENT_BUFFER,
         .buffer = pixels,
         .access = inspects ? GPUMEM_ACCESS_READ : GPUMEM_ACCESS_READ_WRITE},
        {.kind = GPUMEM_ARGUMENT_VALUE, .value = &count, .size = sizeof count},
        {.kind = GPUMEM_ARGUMENT_VALUE, .value = &frame, .size = sizeof frame},
        {.kind = GPUMEM_ARGUMENT_BUFFER, .buffer = side->wrong_pixels},
    };
    check(gpumem_kernel_launch(side->kernel, &launch, arguments, inspects ? 4 : 3));
}

/* Both sides do the same for each frame. */
static gpumem_status_t take_turn(const struct side *side, unsigned frame) {
    gpumem_buffer_t pixels = side->ring[frame % SLOTS];
    const gpumem_status_t status = gpumem_buffer_take_over(pixels, GPUMEM_WAIT_FOREVER);
    if (status != GPUMEM_SUCCESS) {
        return status;
    }
    queue_work(side, pixels, frame);
    return gpumem_buffer_hand_over_async(pixels);
}

/* After the other side's death, a slot holds its last frame, or parts of that and the next. */
static void check_slot(const struct side *side, unsigned frame) {
    static unsigned pixels[PIXELS];
    check(gpumem_buffer_read(side->ring[frame % SLOTS], 0, pixels, sizeof pixels));
    for (unsigned index = 0; index < PIXELS; ++index) {
        require(pixels[index] == frame * PIXELS + index ||
                    pixels[index] == (frame - SLOTS) * PIXELS + index,
                "a pixel is wrong after the other side's death");
    }
}

static long long free_mebibytes(const struct side *side) {
    uint64_t free_bytes;
    uint64_t total_bytes;
    check(gpumem_context_get_device_memory(side->context, &free_bytes, &total_bytes));
    return (long long)(free_bytes >> 20);
}

static void run_frames(const struct side *side) {
    long long growth = 0;
    unsigned frame = 0;
    gpumem_status_t status = GPUMEM_SUCCESS;
    for (; frame < FRAMES && (status = take_turn(side, frame)) == GPUMEM_SUCCESS; ++frame) {
        growth += frame == 10 ? free_mebibytes(side) : 0;
        growth -= frame == FRAMES - 10 ? free_mebibytes(side) : 0;
        if (side->is_doomed && frame == FRAMES / 2) {
            raise(SIGKILL); /* with its kernels still queued */
        }
    }

    unsigned wrong = 0;
    if (side->wrong_pixels != NULL) {
        check(gpumem_buffer_read(side->wrong_pixels, 0, &wrong, sizeof wrong));
        require(wrong == 0, "some pixels are wrong");
    }
    if (status == GPUMEM_ERROR_DISCONNECTED) {
        check_slot(side, frame);
        printf("%s: %s, and the memory is intact\n", side->name, gpumem_status_name(status));
        return;
    }
    check(status);
    if (side->wrong_pixels != NULL) {
        printf("%u frames, %u wrong pixels\n", frame, wrong);
        return;
    }
    for (int slot = 0; slot < SLOTS; ++slot) { /* until the consumer has finished */
        check(gpumem_buffer_take_over(side->ring[slot], GPUMEM_WAIT_FOREVER));
    }
    printf("device memory grew by %lld MiB\n", growth);
}

static void run_side(struct side *side, const char *kernels, int socket) {
    const int produces = strcmp(side->name, "producer") == 0;
    check(gpumem_context_create(NULL, &side->context));
    side->dawdle = load_kernel(side->context, kernels, "dawdle");
    side->kernel = load_kernel(side->context, kernels, produces ? "draw" : "inspect");
    if (produces) {
        offer_ring(side, socket);
    } else {
        const unsigned none = 0;
        check(
            gpumem_buffer_from_host(side->context, &none, sizeof none, NULL, &side->wrong_pixels));
        accept_ring(side, socket);
    }
    run_frames(side);
    fflush(stdout);

    /* A blocking free also sees a turn off that is still on its way. */
    for (int slot = 0; slot < SLOTS; ++slot) {
        check(gpumem_buffer_free(side->ring[slot]));
    }
    check(gpumem_buffer_free(side->wrong_pixels));
    check(gpumem_kernel_free(side->dawdle));
    check(gpumem_kernel_free(side->kernel));
    check(gpumem_context_free(side->context));
}

int main(int argc, char **argv) {
    require(argc == 2 || argc == 3, "usage: frames KERNELS [producer | consumer]");
    struct side sides[2] = {{.name = "producer"}, {.name = "consumer"}};
    int sockets[2];
    pid_t children[2];
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0, "cannot make a socket");

    /* The forks come before any use of CUDA, which a forked child could not go on with. */
    for (int index = 0; index < 2; ++index) {
        sides[index].is_doomed = argc == 3 && strcmp(argv[2], sides[index].name) == 0;
        children[index] = fork();
        require(children[index] >= 0, "cannot fork");
        if (children[index] == 0) {
            close(sockets[1 - index]);
            run_side(&sides[index], argv[1], sockets[index]);
            return EXIT_SUCCESS;
        }
    }
    close(sockets[0]);
    close(sockets[1]);
    int has_failed = 0;
    for (int index = 0; index < 2; ++index) {
        int ending = 0;
        waitpid(children[index], &ending, 0);
        has_failed |= sides[index].is_doomed ? !WIFSIGNALED(ending) : ending != 0;
    }
    return has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
