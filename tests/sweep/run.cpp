// One run, from the arming of its plan to the checks at its end.
#include "gpumem_sim.h"
#include "sweep/driver.h"
#include "sweep/host_memory.h"
#include "sweep/subject.h"
#include "sweep/watcher.h"

#include <unistd.h>

#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>

namespace gpumem::sweep {
namespace {

struct Callback {
    std::atomic<bool> has_run{false};
    std::atomic<gpumem_status_t> status{-1};
};

std::array<Callback, 16> callbacks;
std::size_t callbacks_made = 0;
std::atomic<int> callbacks_run{0};
void (*first_action)() = [] {};
std::vector<std::function<void()>> last_actions;
std::chrono::duration<double> patience;

// Background threads finish releases and callbacks, so the end state may take a while.
bool eventually(const std::function<bool()> &holds) {
    const auto give_up = std::chrono::steady_clock::now() + patience;
    for (std::chrono::microseconds pause(10); !holds(); pause += pause / 4) {
        if (std::chrono::steady_clock::now() > give_up) {
            return false;
        }
        end_outage();
        std::this_thread::sleep_for(pause);
    }
    return true;
}

bool has_faulted() {
    CUcontext context = nullptr;
    cuda().cuInit(0);
    if (cuda().cuDevicePrimaryCtxRetain(&context, plan().device) != CUDA_SUCCESS) {
        return true;
    }
    CUstreamCaptureStatus capturing{};
    cuda().cuCtxPushCurrent(context);
    const CUresult result = cuda().cuStreamIsCapturing(CU_STREAM_LEGACY, &capturing);
    cuda().cuCtxPopCurrent(&context);
    cuda().cuDevicePrimaryCtxRelease(plan().device);
    return result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_ASSERT;
}

// 1 if the driver call that failed is one of these, else 0.
std::uint64_t refused(std::initializer_list<std::string_view> calls) {
    for (const std::string_view call : calls) {
        if (plan().failure == Failure::driver && plan().has_struck &&
            call == plan().struck_call.load()) {
            return 1;
        }
    }
    return 0;
}

void check_count(const char *what, std::uint64_t live, std::uint64_t allowed) {
    if (live > allowed) {
        complain("leaked %s: %lu, where the driver keeps %lu", what, live, allowed);
    }
}

gpumem_sim_counts_t live_counts() {
    gpumem_sim_counts_t counts{.struct_size = sizeof counts};
    gpumem_sim_get_counts(-1, &counts);
    return counts;
}

void check_what_contexts_own() {
    const gpumem_sim_counts_t live = live_counts();
    check_count("streams", live.streams, refused({"cuStreamDestroy"}));
    check_count("events", live.events, refused({"cuEventDestroy"}));
    check_count("modules", live.modules, refused({"cuModuleUnload"}));
    check_count("graphs", live.graphs, refused({"cuGraphDestroy", "cuGraphExecDestroy"}));
    check_count("allocations", live.allocations, refused({"cuMemFree", "cuMemFreeHost"}));
}

void check_driver_resources() {
    // What was released during an outage is lost, with a deferred error.
    if (plan().failure == Failure::outage && plan().has_struck) {
        release_primary_contexts();
        return;
    }
    // After a fault the driver gives these back only with their context.
    if (!has_faulted()) {
        check_what_contexts_own();
        check_count("registrations", registrations_held(), refused({"cuMemHostUnregister"}));
    }
    release_primary_contexts();
    if (refused({"cuDevicePrimaryCtxRelease"}) == 0) {
        check_what_contexts_own();
    }

    // A mapping holds its page and its reservation.
    const gpumem_sim_counts_t live = live_counts();
    check_count("contexts", live.contexts, refused({"cuDevicePrimaryCtxRelease"}));
    check_count("mappings", live.mappings, refused({"cuMemUnmap"}));
    check_count("pages", live.pages, refused({"cuMemUnmap", "cuMemRelease"}));
    check_count("reservations", live.reservations, refused({"cuMemUnmap", "cuMemAddressFree"}));
}

void check_fresh_context() {
    const gpumem_context_options_t options{.struct_size = sizeof options, .device = plan().device};
    gpumem_context_t context = nullptr;
    const gpumem_status_t status = gpumem_context_create(&options, &context);
    if (has_faulted()) {
        CHECK(status == GPUMEM_ERROR_DEVICE_FAULT);
        return;
    }
    const int written = 7;
    int read = 0;
    gpumem_buffer_t buffer = nullptr;
    if (status != GPUMEM_SUCCESS ||
        gpumem_buffer_from_host(context, &written, sizeof written, nullptr, &buffer) != 0 ||
        gpumem_buffer_read(buffer, 0, &read, sizeof read) != 0 || read != written ||
        gpumem_buffer_free(buffer) != 0 || gpumem_context_free(context) != 0) {
        complain("a fresh context does not work: %s", gpumem_last_error_message());
    }
}

// Work that waits for host memory goes on only once there is some.
void end_exhaustion() {
    if (plan().failure == Failure::exhaustion && plan().has_struck) {
        disarm();
    }
}

void await_releases() {
    if (!eventually([] { return callbacks_run >= accepted_callbacks(); })) {
        complain("a callback never ran");
    }
    if (!eventually([] { return end_exhaustion(), references_held() == 0; })) {
        complain("leaked a context: gpumem never lets go of the device");
    }
}

} // namespace

void run(const Subject &subject, Plan &plan, Patience limits) {
    alarm(limits.for_the_run);
    patience = std::chrono::duration<double>(limits.for_each_check);
    for (const char *setting : subject.settings) {
        putenv(const_cast<char *>(setting));
    }
    arm(plan);
    subject.body();
    complain("the subject did not finish");
}

void finish() {
    first_action();
    free_leftovers();
    end_exhaustion();
    await_releases();
    disarm();
    for (; !last_actions.empty(); last_actions.pop_back()) {
        last_actions.back()();
    }
    check_that_frees_consumed();
    check_driver_resources();
    check_fresh_context();
    await_releases();
    CHECK(callbacks_run == accepted_callbacks());
    if (!eventually([] { return unreachable_blocks().empty(); })) {
        complain("leaked host memory, in blocks of these sizes:%s", unreachable_blocks().c_str());
    }
    leave();
}

void leave() {
    plan().has_passed = true;
    std::exit(EXIT_SUCCESS);
}

void complain(const char *format, ...) {
    std::va_list arguments;
    va_start(arguments, format);
    std::fflush(stdout);
    std::vfprintf(stderr, format, arguments);
    std::fputc('\n', stderr);
    va_end(arguments);
    std::_Exit(EXIT_FAILURE);
}

void before_finishing(void (*action)()) {
    first_action = action;
}

void at_end(std::function<void()> action) {
    last_actions.push_back(std::move(action));
}

void count_run(void *user_data, gpumem_status_t status) {
    Callback &callback = *static_cast<Callback *>(user_data);
    CHECK(!callback.has_run.exchange(true));
    CHECK(status == GPUMEM_SUCCESS || gpumem_status_is_fatal(status));
    callback.status = status;
    ++callbacks_run;
}

void *new_callback() {
    return &callbacks.at(callbacks_made++);
}

gpumem_status_t await_callback(void *user_data) {
    const Callback &callback = *static_cast<Callback *>(user_data);
    if (!eventually([&] { return end_exhaustion(), callback.status != -1; })) {
        complain("a callback never ran");
    }
    return callback.status;
}

bool gave(gpumem_status_t status, gpumem_status_t expected, const char *call) {
    if (status != expected && !plan().has_struck) {
        complain("with nothing failed, %s gave %s: %s", call, gpumem_status_name(status),
                 gpumem_last_error_message());
    }
    return status == expected;
}

void check_retry(gpumem_status_t status, gpumem_status_t expected, const char *call) {
    if (status == expected) {
        return;
    }
    if ((plan().failure == Failure::fault && status == GPUMEM_ERROR_DEVICE_FAULT) ||
        (plan().failure == Failure::exhaustion && status == GPUMEM_ERROR_OUT_OF_HOST_MEMORY)) {
        finish();
    }
    complain("on a second try, %s gave %s: %s", call, gpumem_status_name(status),
             gpumem_last_error_message());
}

} // namespace gpumem::sweep
