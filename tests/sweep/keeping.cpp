// Keeping and recovering, with the keeper on a thread, so that its side is swept too.
#include "support/keeper_thread.h"
#include "sweep/steps.h"

#include <cstring>

namespace gpumem::sweep {
namespace {

gpumem_context_t start_with_keeper() {
    static testing::KeeperThread keeper;
    before_finishing([] { CHECK(keeper.stop() == GPUMEM_SUCCESS); });
    return make_context();
}

// A pool whose trial of shareable pages was refused does without them.
gpumem_status_t if_possible(gpumem_status_t status) {
    if (status == GPUMEM_ERROR_UNSUPPORTED && plan().has_struck) {
        finish();
    }
    return status;
}

gpumem_state_t recover_at(gpumem_context_t context, std::uint64_t step, const char *host_values) {
    gpumem_state_t state = nullptr;
    MUST(if_possible(gpumem_state_recover(context, "state", nullptr, &state)));
    gpumem_state_info_t info{.struct_size = sizeof info};
    MUST(gpumem_state_get_info(state, &info));
    CHECK(info.step == step && info.host_values_size == std::strlen(host_values) &&
          std::memcmp(info.host_values, host_values, info.host_values_size) == 0);
    return state;
}

void update_and_recover() {
    constexpr const char *values = "host values that need host memory";
    gpumem_context_t context = start_with_keeper();
    gpumem_stream_t stream = make_stream(context);
    gpumem_buffer_t buffer = make_words(context, 1);
    const gpumem_state_item_t item{.buffer = buffer, .label = "a label that needs host memory"};
    gpumem_state_t state = nullptr;
    MUST(if_possible(gpumem_state_keep(context, "state", &item, 1, nullptr, &state)));
    for (const std::uint32_t step : {1, 2}) {
        const gpumem_update_options_t options{.struct_size = sizeof options, .flags = step - 1};
        MUST(gpumem_state_begin_update(state, &options, stream));
        fill_words(buffer, step + 1);
        MUST(gpumem_state_end_update(state, step, values, std::strlen(values), stream));
    }
    FREE(gpumem_state_free(state));
    FREE(gpumem_buffer_free_async(buffer));

    state = recover_at(context, 2, values);
    MUST(gpumem_state_get_buffer(state, 0, &buffer));
    check_words(buffer, 3);
    MUST(gpumem_state_begin_update(state, nullptr, nullptr));
    FREE(gpumem_state_free_async(state));
    EXPECT(gpumem_state_recover(context, "state", nullptr, &state), GPUMEM_ERROR_TORN);
    finish();
}

void keep_by_address() {
    gpumem_context_t context = start_with_keeper();
    void *address = nullptr;
    MUST(gpumem_pointer_alloc(context, few_bytes, nullptr, &address));
    other(cuda().cuMemsetD32Async(reinterpret_cast<CUdeviceptr>(address), 4, few_words,
                                  CU_STREAM_LEGACY));
    for (std::uint64_t step = 1; step <= 2; ++step) {
        const gpumem_state_item_t item{.address = address, .size = few_bytes};
        const gpumem_state_options_t options{.struct_size = sizeof options, .step = step};
        gpumem_state_t state = nullptr;
        MUST(if_possible(gpumem_state_keep(context, "state", &item, 1, &options, &state)));
        if (step == 1) {
            FREE(gpumem_pointer_free_async(address));
        }
        gpumem_buffer_t buffer = nullptr;
        state = recover_at(context, step, "");
        MUST(gpumem_state_get_buffer(state, 0, &buffer));
        check_words(buffer, 4);
        MUST(gpumem_buffer_get_address(buffer, &address));
    }
    finish();
}

void keep_list_and_discard() {
    gpumem_context_t context = start_with_keeper();
    gpumem_buffer_t buffer = make_words(context, 5);
    std::int32_t is_kept = 0;
    MUST(if_possible(
        gpumem_buffer_keep(buffer, "a name that needs host memory", nullptr, &is_kept)));
    CHECK(is_kept == 1);
    MUST(gpumem_buffer_recover(context, "a name that needs host memory", nullptr, &buffer));
    check_words(buffer, 5);
    int visits = 0;
    const auto count = [](void *total, const gpumem_kept_info_t *) {
        ++*static_cast<int *>(total);
    };
    MUST(gpumem_keeper_list(count, &visits));
    CHECK(visits >= 1);
    MUST(gpumem_state_discard("a name that needs host memory"));
    MUST(gpumem_buffer_recover(context, "a name that needs host memory", nullptr, &buffer));
    CHECK(buffer == nullptr);
    finish();
}

} // namespace

Subjects keeping_subjects() {
    return {
        {"keeping", "update-and-recover", update_and_recover},
        {"keeping", "keep-by-address", keep_by_address},
        {"keeping", "keep-list-and-discard", keep_list_and_discard},
    };
}

} // namespace gpumem::sweep
