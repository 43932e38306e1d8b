// lifetimes SCENARIO [MODULE]: scenarios that need a whole process, from its start to its exit.
// A scenario prints only what went wrong.
#include "gpumem.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <thread>
#include <vector>

#define EXPECT(condition) expect(condition, #condition)
#define EXPECT_OK(call) expect((call) == GPUMEM_SUCCESS, #call)

namespace {

constexpr std::uint64_t millisecond = 1'000'000;
const char *module_path = nullptr;

void expect(bool holds, const char *condition) {
    if (!holds) {
        std::fprintf(stderr, "failed: %s\nlast error: %s\n", condition,
                     gpumem_last_error_message());
        std::_Exit(1);
    }
}

// One object of each type.
struct Objects {
    void create() {
        EXPECT_OK(gpumem_context_create(nullptr, &context));
        EXPECT_OK(gpumem_stream_create(context, nullptr, &stream));
        EXPECT_OK(gpumem_event_create(context, nullptr, &event));
        EXPECT_OK(gpumem_buffer_from_host(context, "abcd", 4, nullptr, &buffer));
        EXPECT_OK(gpumem_module_load_file(context, module_path, &module));
        EXPECT_OK(gpumem_module_get_kernel(module, "spin", &kernel));
    }

    void keep_busy(std::uint64_t nanoseconds) const {
        const gpumem_argument_t arguments[] = {
            {GPUMEM_ARGUMENT_VALUE, 0, nullptr, &nanoseconds, sizeof nanoseconds},
            {GPUMEM_ARGUMENT_INDIRECT, 0, buffer, nullptr, 0}};
        const gpumem_launch_options_t options{sizeof options, 0, {}, {}, 0, stream, {}, 0};
        EXPECT_OK(gpumem_kernel_launch(kernel, &options, arguments, 2));
        EXPECT_OK(gpumem_event_record(event, stream));
    }

    void free() const {
        EXPECT_OK(gpumem_context_free(context));
        EXPECT_OK(gpumem_buffer_free(buffer));
        EXPECT_OK(gpumem_stream_free(stream));
        EXPECT_OK(gpumem_event_free(event));
        EXPECT_OK(gpumem_module_free(module));
        EXPECT_OK(gpumem_kernel_free(kernel));
    }

    void free_async() const {
        EXPECT_OK(gpumem_kernel_free_async(kernel));
        EXPECT_OK(gpumem_module_free_async(module));
        EXPECT_OK(gpumem_event_free_async(event));
        EXPECT_OK(gpumem_stream_free_async(stream));
        EXPECT_OK(gpumem_buffer_free_async(buffer));
        EXPECT_OK(gpumem_context_free_async(context));
    }

    gpumem_context_t context = nullptr;
    gpumem_stream_t stream = nullptr;
    gpumem_event_t event = nullptr;
    gpumem_buffer_t buffer = nullptr;
    gpumem_module_t module = nullptr;
    gpumem_kernel_t kernel = nullptr;
};

struct SelfFreeing : Objects {
    ~SelfFreeing() { free_async(); }
};

SelfFreeing in_a_static;
thread_local SelfFreeing in_a_thread_local;
Objects for_the_exit_handler;

void ignore(void * /*user_data*/, gpumem_status_t /*status*/) {}

// Registered before gpumem's first use, so it runs once exit has begun for gpumem too.
void exit_handler() {
    gpumem_buffer_t late = nullptr;
    gpumem_context_t context = nullptr;
    EXPECT(gpumem_buffer_alloc(for_the_exit_handler.context, 1, nullptr, &late) ==
           GPUMEM_ERROR_EXITING);
    EXPECT(gpumem_context_create(nullptr, &context) == GPUMEM_ERROR_EXITING);
    EXPECT(std::strstr(gpumem_last_error_message(), "exit") != nullptr);
    for_the_exit_handler.free();
}

void exit_with_objects() {
    std::atexit(exit_handler);
    std::thread([] { in_a_thread_local.create(); }).join();
    for (Objects *objects : std::initializer_list<Objects *>{&in_a_static, &in_a_thread_local,
                                                             &for_the_exit_handler}) {
        objects->create();
        objects->keep_busy(0);
        EXPECT_OK(gpumem_stream_add_callback(objects->stream, ignore, nullptr));
    }
}

// The driver or the system may wait for the kernel at the very end, which is not gpumem's doing.
// So the last exit handler looks whether the kernel still runs, by a mark that follows it.
void exit_while_busy() {
    static std::uint32_t *mark = nullptr;
    std::atexit([] {
        EXPECT(std::atomic_ref(*mark).load() == 0);
        for_the_exit_handler.free();
        EXPECT(std::atomic_ref(*mark).load() == 0);
    });
    Objects &objects = for_the_exit_handler;
    objects.create();
    const gpumem_buffer_options_t pinned{
        sizeof pinned, GPUMEM_BUFFER_ZEROED, GPUMEM_MEMORY_PINNED, 0, nullptr, 0, nullptr, 0,
        nullptr};
    gpumem_buffer_t marker = nullptr;
    void *address = nullptr;
    EXPECT_OK(gpumem_buffer_alloc(objects.context, 4, &pinned, &marker));
    EXPECT_OK(gpumem_buffer_get_address(marker, &address));
    mark = static_cast<std::uint32_t *>(address);

    objects.keep_busy(3000 * millisecond);
    EXPECT_OK(gpumem_buffer_copy_async(marker, objects.buffer, objects.stream));
    EXPECT_OK(gpumem_stream_add_callback(objects.stream, ignore, nullptr));
    EXPECT(gpumem_buffer_wait(objects.buffer, 10 * millisecond) == GPUMEM_ERROR_TIMEOUT);
    EXPECT_OK(gpumem_buffer_free_async(marker));
}

void check_forked(const Objects &blocking, const Objects &asynchronous) {
    constexpr gpumem_status_t forked = GPUMEM_ERROR_FORKED;
    gpumem_context_t context = nullptr;
    gpumem_buffer_t buffer = nullptr;
    EXPECT(gpumem_context_create(nullptr, &context) == forked);
    EXPECT(std::strstr(gpumem_last_error_message(), "fork") != nullptr);
    EXPECT(gpumem_context_status(blocking.context) == forked);
    EXPECT(gpumem_buffer_alloc(blocking.context, 4, nullptr, &buffer) == forked);
    EXPECT(gpumem_buffer_write(blocking.buffer, 0, "wxyz", 4) == forked);
    EXPECT(gpumem_stream_wait(blocking.stream, GPUMEM_WAIT_FOREVER) == forked);
    blocking.free();
    asynchronous.free_async();
}

void fork_while_busy() {
    Objects first;
    Objects second;
    first.create();
    second.create();
    first.keep_busy(20 * millisecond);
    EXPECT_OK(gpumem_stream_add_callback(first.stream, ignore, nullptr));

    // Some forks find this thread inside gpumem, with whatever locks it takes.
    std::atomic<bool> stop = false;
    std::thread churn([&] {
        while (!stop) {
            gpumem_buffer_t buffer = nullptr;
            EXPECT_OK(gpumem_buffer_alloc(first.context, 4, nullptr, &buffer));
            EXPECT_OK(gpumem_buffer_free_async(buffer));
        }
    });
    for (int round = 0; round < 10; ++round) {
        const pid_t child = fork();
        if (child == 0) {
            alarm(10);
            check_forked(first, second);
            std::_Exit(0);
        }
        int status = -1;
        EXPECT(waitpid(child, &status, 0) == child);
        EXPECT(status == 0);
    }
    stop = true;
    churn.join();

    std::string contents(4, ' ');
    EXPECT_OK(gpumem_buffer_read(first.buffer, 0, contents.data(), 4));
    EXPECT(contents == "abcd");
    first.free();
    second.free();
}

// Sends bytes up and down, in copies large enough to be shared among threads.
struct LargeCopies {
    LargeCopies() {
        EXPECT_OK(gpumem_context_create(nullptr, &context));
        EXPECT_OK(gpumem_buffer_alloc(context, size, nullptr, &buffer));
    }

    gpumem_status_t round_trip() {
        std::memset(sent.data(), ++trips, size);
        gpumem_status_t status = gpumem_buffer_write(buffer, 0, sent.data(), size);
        if (status == GPUMEM_SUCCESS) {
            status = gpumem_buffer_read(buffer, 0, received.data(), size);
        }
        EXPECT(status != GPUMEM_SUCCESS || received == sent);
        return status;
    }

    static constexpr std::size_t size = 20 << 20;
    gpumem_context_t context = nullptr;
    gpumem_buffer_t buffer = nullptr;
    std::vector<unsigned char> sent = std::vector<unsigned char>(size);
    std::vector<unsigned char> received = sent;
    std::atomic<int> trips = 0;
};

void fork_while_copying() {
    LargeCopies copies;
    const auto fork_and_check = [&] {
        const pid_t child = fork();
        if (child == 0) {
            alarm(10);
            EXPECT(copies.round_trip() == GPUMEM_ERROR_FORKED);
            EXPECT_OK(gpumem_buffer_free(copies.buffer));
            std::_Exit(0);
        }
        int status = -1;
        EXPECT(waitpid(child, &status, 0) == child);
        EXPECT(status == 0);
    };
    std::atomic<bool> stop = false;
    EXPECT_OK(copies.round_trip());
    std::thread copier([&] {
        while (!stop) {
            EXPECT_OK(copies.round_trip());
        }
    });
    for (int round = 0; round < 4; ++round) {
        fork_and_check();
    }
    stop = true;
    copier.join();
    fork_and_check();
    EXPECT_OK(copies.round_trip());
    EXPECT_OK(gpumem_buffer_free(copies.buffer));
    EXPECT_OK(gpumem_context_free(copies.context));
}

void exit_while_copying() {
    static std::atomic<int> under_way = 0;
    static std::atomic<int> stopped = 0;
    constexpr int copiers = 2;
    // Runs after the handlers of gpumem and the driver, so the copies outlast both.
    std::atexit([] {
        while (stopped != copiers) {
            std::this_thread::yield();
        }
    });
    for (int copier = 0; copier < copiers; ++copier) {
        std::thread([] {
            LargeCopies copies;
            gpumem_status_t status = copies.round_trip();
            EXPECT_OK(status);
            for (++under_way; status == GPUMEM_SUCCESS;) {
                status = copies.round_trip();
            }
            EXPECT(status == GPUMEM_ERROR_EXITING);
            ++stopped;
            pause();
        }).detach();
    }
    while (under_way != copiers) {
        std::this_thread::yield();
    }
    usleep(5000);
}

// Not a scenario: tells a process whose context has faulted how much of the device is taken.
void print_used_bytes() {
    gpumem_context_t context = nullptr;
    std::uint64_t free = 0;
    std::uint64_t total = 0;
    EXPECT_OK(gpumem_context_create(nullptr, &context));
    EXPECT_OK(gpumem_context_get_device_memory(context, &free, &total));
    std::puts(std::to_string(total - free).c_str());
}

} // namespace

int main(int argc, char **argv) {
    const std::map<std::string, void (*)()> scenarios{
        {"exit-with-objects", exit_with_objects},   {"exit-while-busy", exit_while_busy},
        {"exit-while-copying", exit_while_copying}, {"fork", fork_while_busy},
        {"fork-while-copying", fork_while_copying}, {"print-used-bytes", print_used_bytes}};
    EXPECT(argc >= 2 && scenarios.contains(argv[1]));
    module_path = argv[2];
    scenarios.at(argv[1])();
}
