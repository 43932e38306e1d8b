// Threads, exit, several devices, and lesser drivers.
#include "gpumem_sim.h"
#include "sweep/steps.h"

#include <cstdlib>

namespace gpumem::sweep {
namespace {

struct DroppedBuffer {
    gpumem_buffer_t buffer = nullptr;
    ~DroppedBuffer() { gpumem_buffer_free_async(buffer); }
};

void free_during_exit() {
    static DroppedBuffer in_static;
    thread_local DroppedBuffer in_thread;
    static gpumem_context_t context;
    static gpumem_buffer_t in_handler;
    std::atexit([] { CHECK(gpumem_buffer_free(in_handler) == 0 || plan().has_struck); });
    std::atexit([] { gpumem_context_free(context); });
    // Until all are made, `finish` frees them.
    gpumem_context_t made = make_context();
    const std::array buffers{make_buffer(made), make_buffer(made), make_buffer(made)};
    fill_words(buffers[1], 1);
    context = made;
    in_static.buffer = buffers[0];
    in_thread.buffer = buffers[1];
    in_handler = buffers[2];
    leave();
}

void time_out_and_exit() {
    gpumem_context_t context = make_context();
    gpumem_stream_t stream = make_stream(context);
    start_waiting_kernel(context, stream);
    const gpumem_status_t status = gpumem_stream_wait(stream, 1000);
    CHECK(status == GPUMEM_ERROR_TIMEOUT || plan().nth != 0);
    FREE(gpumem_context_free_async(context));
    leave();
}

#define ELSEWHERE(call) on_new_thread([&] { return call; })

void move_between_threads() {
    gpumem_context_t context = nullptr;
    gpumem_stream_t stream = nullptr;
    gpumem_buffer_t buffer = nullptr;
    unsigned char byte = 0;
    MUST(ELSEWHERE(gpumem_context_create(nullptr, &context)));
    MUST(ELSEWHERE(gpumem_stream_create(context, nullptr, &stream)));
    MUST(ELSEWHERE(gpumem_buffer_alloc(context, 1, nullptr, &buffer)));
    MUST(ELSEWHERE(gpumem_buffer_fill_async(buffer, 0, 1, "x", 1, stream)));
    MUST(ELSEWHERE(gpumem_buffer_read(buffer, 0, &byte, 1)));
    CHECK(byte == 'x');
    FREE(ELSEWHERE(gpumem_context_free(context)));
    FREE(ELSEWHERE(gpumem_stream_free(stream)));
    FREE(ELSEWHERE(gpumem_buffer_free_async(buffer)));
    finish();
}

void use_only_device_one() {
    at_end([] {
        gpumem_sim_counts_t counts{.struct_size = sizeof counts};
        CHECK(gpumem_sim_get_counts(0, &counts) == 0 && counts.contexts_made == 0);
    });
    gpumem_context_t context = make_context({.device = 1});
    gpumem_buffer_t buffer = make_words(context, 1);
    FREE(ELSEWHERE(gpumem_context_free(context)));
    FREE(ELSEWHERE(gpumem_buffer_free(buffer)));
    finish();
}

void copy_between_devices() {
    gpumem_context_t far = make_context({.flags = GPUMEM_CONTEXT_SLABS, .device = 1});
    gpumem_context_t near = make_context();
    gpumem_buffer_t here = make_buffer(near);
    gpumem_buffer_t there = make_buffer(far);
    fill_words(there, 1);
    gpumem_buffer_t pinned = make_words(near, 0, GPUMEM_MEMORY_PINNED);
    MUST(gpumem_buffer_copy_async(pinned, there, nullptr));
    check_words(pinned, 1);
    MUST(gpumem_buffer_copy_async(here, there, nullptr));
    MUST(gpumem_context_enable_peer(near, 1));
    MUST(gpumem_context_enable_peer(far, 0));
    gpumem_stream_t stream = nullptr;
    MUST(gpumem_context_get_default_stream(near, &stream));
    fill_words(there, 2, stream);
    check_words(here, 1);
    finish();
}

void fall_back_without_addresses() {
    const gpumem_sim_options_t cramped{.struct_size = sizeof cramped, .address_space_bytes = 4096};
    CHECK(gpumem_sim_reset(&cramped) == 0);
    check_words(make_words(make_context(), 1), 1);
    finish();
}

void lose_only_a_missing_feature() {
    gpumem_context_t context = make_context();
    const gpumem_buffer_options_t managed{.struct_size = sizeof managed,
                                          .kind = GPUMEM_MEMORY_MANAGED};
    gpumem_buffer_t refused = nullptr;
    EXPECT(gpumem_buffer_alloc(context, 1, &managed, &refused), GPUMEM_ERROR_UNSUPPORTED);
    check_words(make_words(context, 1), 1);
    finish();
}

void open_bad_drivers() {
    const std::string good = std::getenv("GPUMEM_DRIVER");
    const auto create_with = [&](const char *driver) {
        gpumem_context_t context = nullptr;
        setenv("GPUMEM_DRIVER", driver, 1);
        const gpumem_status_t status = gpumem_context_create(nullptr, &context);
        setenv("GPUMEM_DRIVER", good.c_str(), 1);
        return status;
    };
    EXPECT(create_with(GPUMEM_BUILD_FOLDER "/tests/api/placeholder_driver.so"),
           GPUMEM_ERROR_UNUSABLE_DRIVER);
    EXPECT(create_with(GPUMEM_BUILD_FOLDER "/no-such-driver.so"), GPUMEM_ERROR_NO_DRIVER);
    finish();
}

} // namespace

Subjects process_subjects() {
    constexpr const char *two_devices = "GPUMEM_SIM_DEVICES=2";
    return {
        {"process", "free-during-exit", free_during_exit},
        {"process", "time-out-and-exit", time_out_and_exit},
        {"process", "move-between-threads", move_between_threads},
        {"process", "use-only-device-one", use_only_device_one, {two_devices}, 1},
        {"process", "copy-between-devices", copy_between_devices, {two_devices}},
        {"process", "fall-back-without-addresses", fall_back_without_addresses},
        {"process",
         "lose-only-a-missing-feature",
         lose_only_a_missing_feature,
         {"GPUMEM_SIM_HIDE=cuMemAllocManaged,cuMemCreate"}},
        {"process", "open-bad-drivers", open_bad_drivers},
    };
}

} // namespace gpumem::sweep
