/* gpumem run --restarts 1 -- keeping: a process is killed, and its successor finds its data. */
#include "example.h"

#include <signal.h>

enum { COUNT = 1 << 20, STEPS = 10, FATAL_STEP = 6 };

static void print_values(const char *verb, gpumem_buffer_t values, uint64_t step) {
    static uint64_t host[COUNT];
    check(gpumem_buffer_read(values, 0, host, sizeof host));
    for (size_t index = 0; index < COUNT; ++index) {
        require(host[index] == step * step, "a value is wrong");
    }
    printf("   %s step %u, with %d values of %u\n", verb, (unsigned)step, COUNT, (unsigned)host[0]);
    fflush(stdout);
}

int main(void) {
    gpumem_context_t context;
    gpumem_state_t state;
    gpumem_buffer_t values;
    gpumem_state_info_t info = {.struct_size = sizeof info};
    check(gpumem_context_create(NULL, &context));

    const gpumem_status_t status = gpumem_state_recover(context, "squares", NULL, &state);
    if (status != GPUMEM_ERROR_TORN) { /* torn state is no use, so start again */
        check(status);
    }
    if (state != NULL) {
        check(gpumem_state_get_buffer(state, 0, &values));
    } else {
        const gpumem_buffer_options_t zeroed = {.struct_size = sizeof zeroed,
                                                .flags = GPUMEM_BUFFER_ZEROED};
        check(gpumem_buffer_alloc_array(context, COUNT, sizeof(uint64_t), &zeroed, &values));
        const gpumem_state_item_t item = {.buffer = values};
        const gpumem_status_t kept = gpumem_state_keep(context, "squares", &item, 1, NULL, &state);
        if (kept == GPUMEM_ERROR_UNSUPPORTED) { /* slabs, for one */
            printf("   no keeping here: %s\n", gpumem_last_error_message());
            return EXIT_SUCCESS;
        }
        check(kept);
    }
    check(gpumem_state_get_info(state, &info));
    print_values(info.step == 0 ? "starting at" : "recovered", values, info.step);

    for (uint64_t step = info.step + 1; step <= STEPS; ++step) {
        const uint64_t square = step * step;
        check(gpumem_state_begin_update(state, NULL, NULL));
        check(gpumem_buffer_fill_async(values, 0, COUNT * sizeof square, &square, 8, NULL));
        check(gpumem_state_end_update(state, step, NULL, 0, NULL));

        if (step == FATAL_STEP && (info.flags & GPUMEM_STATE_IS_KEPT) != 0) {
            check(gpumem_context_wait(context, GPUMEM_WAIT_FOREVER)); /* for the last mark */
            print_values("killed after", values, step);
            raise(SIGKILL);
        }
    }
    print_values("finished at", values, STEPS);
    check(gpumem_state_free(state));
    check(gpumem_buffer_free(values));
    check(gpumem_context_free(context));
    return EXIT_SUCCESS;
}
