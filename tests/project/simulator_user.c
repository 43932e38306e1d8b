/* A user's test, which links the installed simulator to inject a fault. */
#include <gpumem.h>
#include <gpumem_sim.h>

#include <stdio.h>

int main(void) {
    gpumem_context_t context = NULL;
    if (gpumem_context_create(NULL, &context) || gpumem_sim_inject_fault(0, 0)) {
        fprintf(stderr, "cannot set up: %s\n", gpumem_last_error_message());
        return 1;
    }
    puts(gpumem_status_name(gpumem_context_free(context)));
    return 0;
}
