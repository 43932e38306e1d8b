// Subjects that go wrong on purpose, to show that the sweep notices.
#include "sweep/host_memory.h"
#include "sweep/steps.h"

#include <unistd.h>

#include <cstdlib>

namespace gpumem::sweep {
namespace {

void hang() {
    pause();
}

void leak_a_stream() {
    make_context();
    CUstream stream = nullptr;
    other(cuda().cuStreamCreateWithPriority(&stream, 0, 0));
    finish();
}

void leak_addresses() {
    make_context();
    CUdeviceptr address = 0;
    other(cuda().cuMemAddressReserve(&address, 2 * mebibyte, 0, 0, 0));
    finish();
}

void leak_a_context() {
    void *address = nullptr;
    MUST(gpumem_buffer_detach(make_buffer(make_context()), &address));
    finish();
}

void leak_host_memory() {
    lose_block();
    finish();
}

void read_wrong_bytes() {
    check_words(make_words(make_context(), 1), 2);
    finish();
}

void look_before_the_wait() {
    gpumem_buffer_t pinned = make_words(make_context(), 1, GPUMEM_MEMORY_PINNED);
    void *address = nullptr;
    MUST(gpumem_buffer_get_address(pinned, &address));
    fill_words(pinned, 2);
    check_settled(address, few_bytes);
    finish();
}

void run_a_callback_twice() {
    gpumem_stream_t stream = make_stream(make_context());
    void *callback = new_callback();
    MUST(gpumem_stream_add_callback(stream, count_run, callback));
    MUST(gpumem_stream_add_callback(stream, count_run, callback));
    finish();
}

} // namespace

std::vector<Flaw> flawed_subjects() {
    return {
        {{"", "a crash", std::abort}, "crashed"},
        {{"", "a hang", hang}, "hung", {.for_the_run = 1}},
        {{"", "a leaked stream", leak_a_stream}, "leaked streams"},
        {{"", "leaked addresses", leak_addresses}, "leaked reservations"},
        {{"", "a leaked context", leak_a_context}, "leaked a context", {.for_each_check = 0}},
        {{"", "leaked host memory", leak_host_memory}, "leaked host memory", {.for_each_check = 0}},
        {{"", "wrong bytes", read_wrong_bytes}, "where all should be 2"},
        {{"", "bytes that change late", look_before_the_wait}, "changed after a wait"},
        {{"", "a callback that runs twice", run_a_callback_twice}, "has_run"},
    };
}

} // namespace gpumem::sweep
