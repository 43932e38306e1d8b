/* Uses the simulator's controls. */
#include "client.h"

#include <gpumem_sim.h>

int main(void) {
    const gpumem_sim_options_t options = {
        .struct_size = sizeof options, .device_count = 3, .device_bytes = 1024 * MIB, .seed = 7};
    gpumem_sim_counts_t counts = {.struct_size = sizeof counts};
    gpumem_device_info_t device = {.struct_size = sizeof device};
    gpumem_event_t event;
    int32_t count;
    CHECK(gpumem_sim_reset(&options) == 0);
    CHECK(gpumem_sim_hide_symbol("cuFuncGetParamInfo") == 0);
    CHECK(gpumem_sim_set_attribute(0, 16, 5) == 0 && gpumem_sim_set_peer_path(0, 2, 0) == 0);
    OK(gpumem_device_get_count(&count));
    OK(gpumem_device_get_info(0, &device));
    CHECK(count == 3 && device.total_bytes == 1024 * MIB && device.multiprocessors == 5);
    OK(gpumem_context_create(NULL, &context));
    OK(gpumem_context_enable_peer(context, 1));
    CHECK(gpumem_context_enable_peer(context, 2) == GPUMEM_ERROR_UNSUPPORTED);

    const gpumem_buffer_t buffer = allocate(MIB, GPUMEM_MEMORY_DEVICE, NULL, NULL);
    CHECK(gpumem_sim_start_work(0) == 0 && gpumem_sim_start_work(3) == -1);
    CHECK(gpumem_sim_get_counts(0, &counts) == 0);
    CHECK(counts.contexts == 1 && counts.device_bytes >= MIB && gpumem_sim_call_count(NULL) > 0);
    CHECK(gpumem_sim_fail_call(NULL, 1, 1, 1) == 0);
    CHECK(gpumem_event_create(context, NULL, &event) != GPUMEM_SUCCESS);
    CHECK(gpumem_sim_fail_call(NULL, 0, 1, 0) == 0);
    CHECK(gpumem_sim_inject_fault(0, 0) == 0);
    CHECK(gpumem_context_status(context) == GPUMEM_ERROR_DEVICE_FAULT);
    CHECK(gpumem_buffer_free(buffer) == GPUMEM_ERROR_DEVICE_FAULT);
    CHECK(gpumem_context_free(context) == GPUMEM_ERROR_DEVICE_FAULT);
    return finish();
}
