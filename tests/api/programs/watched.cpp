// watched SCENARIO MODULE: whole programs for debug mode, the trace and compute-sanitizer to watch.
// A scenario prints only what went wrong.
#include "gpumem.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <vector>

#define EXPECT(condition) expect(condition, #condition)
#define EXPECT_OK(call) expect((call) == GPUMEM_SUCCESS, #call)

namespace {

gpumem_context_t context = nullptr;
gpumem_stream_t stream = nullptr;
gpumem_module_t module = nullptr;
gpumem_kernel_t set_words = nullptr;

void expect(bool holds, const char *condition) {
    if (!holds) {
        std::fprintf(stderr, "failed: %s\nlast error: %s\n", condition,
                     gpumem_last_error_message());
        std::_Exit(2);
    }
}

// Made before gpumem's first use, so it is destroyed once exit has begun for gpumem too.
struct LateSteps : std::vector<std::function<gpumem_status_t()>> {
    ~LateSteps() {
        for (const auto &step : *this) {
            EXPECT_OK(step());
        }
    }
} in_a_static_destructor;

gpumem_buffer_t for_the_exit_handler = nullptr;

gpumem_buffer_t allocate(std::size_t size, const char *label,
                         std::uint32_t kind = GPUMEM_MEMORY_DEVICE, std::size_t max_size = 0) {
    const gpumem_buffer_options_t options{sizeof options, 0,        kind,   0, stream, 0,
                                          label,          max_size, nullptr};
    gpumem_buffer_t buffer = nullptr;
    EXPECT_OK(gpumem_buffer_alloc(context, size, &options, &buffer));
    return buffer;
}

gpumem_argument_t by_handle(gpumem_buffer_t buffer) {
    return {GPUMEM_ARGUMENT_BUFFER, 0, buffer, nullptr, 0};
}

template <typename Type>
gpumem_argument_t by_value(const Type &object) {
    return {GPUMEM_ARGUMENT_VALUE, 0, nullptr, &object, sizeof object};
}

gpumem_status_t set(gpumem_argument_t words, std::uint32_t count) {
    const std::uint32_t word = 7;
    const std::array arguments{words, by_value(count), by_value(word)};
    const gpumem_launch_options_t options{sizeof options, 0, {}, {}, 0, stream, {}, 0};
    return gpumem_kernel_launch(set_words, &options, arguments.data(), arguments.size());
}

gpumem_graph_t graph_that_sets(gpumem_buffer_t buffer) {
    gpumem_graph_t graph = nullptr;
    EXPECT_OK(gpumem_stream_begin_capture(stream));
    EXPECT_OK(set(by_handle(buffer), 250));
    EXPECT_OK(gpumem_stream_end_capture(stream, &graph));
    return graph;
}

void *pointer_on_stream(std::size_t size) {
    gpumem_stream_info_t info{sizeof info, 0, nullptr};
    void *pointer = nullptr;
    EXPECT_OK(gpumem_stream_get_info(stream, &info));
    EXPECT_OK(gpumem_pointer_alloc(context, size, info.raw, &pointer));
    return pointer;
}

void use_everything() {
    gpumem_buffer_t values = allocate(1000, "values");
    gpumem_buffer_t growing = allocate(1000, "growing", GPUMEM_MEMORY_DEVICE, 1 << 20);
    gpumem_buffer_t results = allocate(1000, "results", GPUMEM_MEMORY_PINNED);
    gpumem_graph_t graph = graph_that_sets(values);
    EXPECT_OK(gpumem_graph_launch(graph, stream));
    EXPECT_OK(gpumem_graph_free(graph));
    EXPECT_OK(gpumem_buffer_resize(values, 40'000, stream));
    EXPECT_OK(gpumem_buffer_resize(growing, 40'000, stream));
    EXPECT_OK(set(by_handle(growing), 10'000));
    EXPECT_OK(gpumem_buffer_copy_range_async(values, 1000, growing, 1000, 39'000, stream));
    std::vector<std::uint32_t> words(10'000);
    EXPECT_OK(gpumem_buffer_read(values, 0, words.data(), 40'000));
    EXPECT(std::count(words.begin(), words.end(), 7) == 10'000);
    EXPECT_OK(gpumem_buffer_resize(values, 1000, stream));
    EXPECT_OK(gpumem_buffer_copy_async(results, values, stream));
    for (gpumem_buffer_t buffer : {values, growing, results}) {
        EXPECT_OK(gpumem_buffer_free_async(buffer));
    }

    for (int round = 0; round < 3; ++round) {
        void *pointer = pointer_on_stream(1000);
        EXPECT_OK(set(by_value(pointer), 250));
        EXPECT_OK(gpumem_pointer_free_async(pointer));
    }

    gpumem_heap_t heap = nullptr;
    gpumem_heap_stats_t stats{};
    stats.struct_size = sizeof stats;
    EXPECT_OK(gpumem_heap_create(context, 1 << 20, nullptr, &heap));
    EXPECT_OK(gpumem_heap_get_stats(heap, &stats));
    EXPECT_OK(gpumem_heap_free(heap));
    EXPECT_OK(gpumem_context_wait(context, GPUMEM_WAIT_FOREVER));
}

void free_late() {
    gpumem_buffer_t plain = allocate(1000, "plain");
    gpumem_buffer_t pinned = allocate(1000, "pinned", GPUMEM_MEMORY_PINNED);
    gpumem_buffer_t empty = allocate(0, "empty", GPUMEM_MEMORY_DEVICE, 1 << 20);
    gpumem_buffer_t resized = allocate(1000, "resized");
    gpumem_buffer_t sliced = allocate(1000, "sliced");
    gpumem_buffer_t captured = allocate(1000, "captured");
    gpumem_buffer_t slice = nullptr;
    gpumem_heap_t heap = nullptr;
    gpumem_graph_t graph = graph_that_sets(captured);
    void *pointer = pointer_on_stream(1000);
    for_the_exit_handler = allocate(1000, "for the exit handler");
    EXPECT_OK(gpumem_buffer_resize(resized, 5000, stream));
    EXPECT_OK(gpumem_buffer_slice(sliced, 8, 8, &slice));
    EXPECT_OK(gpumem_heap_create(context, 1 << 20, nullptr, &heap));
    EXPECT_OK(gpumem_buffer_free(sliced));
    EXPECT_OK(gpumem_buffer_free(captured));
    for (gpumem_buffer_t buffer : {plain, pinned, empty, resized, slice}) {
        in_a_static_destructor.emplace_back([=] { return gpumem_buffer_free(buffer); });
    }
    in_a_static_destructor.emplace_back([=] { return gpumem_graph_free_async(graph); });
    in_a_static_destructor.emplace_back([=] { return gpumem_heap_free_async(heap); });
    in_a_static_destructor.emplace_back([=] { return gpumem_pointer_free_async(pointer); });
}

// The child runs its exit handlers, with a buffer that only the parent frees.
void fork_and_exit() {
    gpumem_buffer_t buffer = allocate(1000, "the parent's");
    const pid_t child = fork();
    if (child == 0) {
        alarm(10);
        std::exit(0);
    }
    int status = -1;
    EXPECT(waitpid(child, &status, 0) == child);
    EXPECT(status == 0);
    EXPECT_OK(gpumem_buffer_free(buffer));
}

void leak() {
    allocate(1000, "weights");
    allocate(100, "staging", GPUMEM_MEMORY_PINNED);
    allocate(10, "shared", GPUMEM_MEMORY_MANAGED);
    const volatile int rows = 3; // Unrolled, the loop would have three call stacks.
    for (int row = 0; row < rows; ++row) {
        allocate(100, "rows");
    }
    pointer_on_stream(77);
    EXPECT_OK(gpumem_buffer_free(allocate(1000, "returned")));

    gpumem_buffer_t slice = nullptr;
    EXPECT_OK(gpumem_buffer_slice(allocate(200, "sliced"), 8, 8, &slice));
    in_a_static_destructor.emplace_back([=] { return gpumem_buffer_free(slice); });
}

void overrun_and_exit() {
    gpumem_buffer_t buffer = allocate(1000, "last words");
    EXPECT_OK(set(by_handle(buffer), 251));
    EXPECT_OK(gpumem_buffer_free_async(buffer));
}

void overrun_into_neighbour() {
    std::array<void *, 2> addresses{};
    EXPECT_OK(gpumem_buffer_get_address(allocate(1024, "first"), addresses.data()));
    EXPECT_OK(gpumem_buffer_get_address(allocate(1024, "second"), &addresses[1]));
    auto *lower = static_cast<std::uint32_t *>(std::min(addresses[0], addresses[1]));
    auto *upper = static_cast<std::uint32_t *>(std::max(addresses[0], addresses[1]));
    EXPECT(upper - lower < 16'384); // So no access leaves the driver's allocation.
    set(by_value(lower), upper - lower + 1);
    gpumem_stream_wait(stream, GPUMEM_WAIT_FOREVER);
}

void fault_and_abort() {
    const rlimit no_core_file{0, 0};
    setrlimit(RLIMIT_CORE, &no_core_file);
    gpumem_buffer_t early = allocate(1000, "early");
    allocate(2000, "kept");
    const std::uint64_t unmapped_address = 16;
    set(by_value(unmapped_address), 1);
    EXPECT(gpumem_stream_wait(stream, GPUMEM_WAIT_FOREVER) == GPUMEM_ERROR_DEVICE_FAULT);
    gpumem_buffer_free(early);
    std::abort();
}

} // namespace

int main(int argc, char **argv) {
    const std::map<std::string, void (*)()> scenarios{
        {"use-everything", use_everything},     {"free-late", free_late},
        {"fork-and-exit", fork_and_exit},       {"leak", leak},
        {"overrun-and-exit", overrun_and_exit}, {"overrun-into-neighbour", overrun_into_neighbour},
        {"fault-and-abort", fault_and_abort}};
    EXPECT(argc == 3 && scenarios.contains(argv[1]));
    std::atexit([] { EXPECT_OK(gpumem_buffer_free(for_the_exit_handler)); });
    const gpumem_stream_options_t options{sizeof options, 0, 0, 0, "work"};
    EXPECT_OK(gpumem_context_create(nullptr, &context));
    EXPECT_OK(gpumem_stream_create(context, &options, &stream));
    EXPECT_OK(gpumem_module_load_file(context, argv[2], &module));
    EXPECT_OK(gpumem_module_get_kernel(module, "set_words", &set_words));
    scenarios.at(argv[1])();
}
