// The programs of docs/examples, built from their sources with `main` and `exit` renamed.
#include "sweep/subject.h"
#include "sweep/watcher.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

extern "C" {
int cpp_graph_main(int count, const char **words);
int demo_main(int count, const char **words);
int faults_main(int count, const char **words);
int heap_main(int count, const char **words);
int ordering_main(int count, const char **words);
int pools_main();
int quickstart_main();
int quickstart_cpp_main();
int server_main(int count, const char **words);
int transfers_main(int count, const char **words);
[[noreturn]] void end_example(int code);
}

namespace gpumem::sweep {
namespace {

constexpr const char *demo_module = GPUMEM_BUILD_FOLDER "/docs/examples/demo_kernels.sim.so";
constexpr const char *heap_module = GPUMEM_BUILD_FOLDER "/docs/examples/heap_kernels.sim.so";
constexpr const char *test_module = GPUMEM_BUILD_FOLDER "/tests/api/test_kernels.sim.so";

int right_code = 0;
const char *right_output = "";

void give_input(std::string_view text) {
    const int file = memfd_create("input", 0);
    CHECK(pwrite(file, text.data(), text.size(), 0) == static_cast<ssize_t>(text.size()));
    CHECK(dup2(file, STDIN_FILENO) == STDIN_FILENO);
}

// An example may stop at its first error, but may not find wrong bytes, or stop for no reason.
[[noreturn]] void judge_example(int code) {
    std::fflush(stdout);
    std::string output(1 << 14, '\0');
    // Under a debugger the output is a terminal, which cannot be read back.
    if (pread(STDOUT_FILENO, output.data(), output.size(), 0) >= 0) {
        const auto says = [&](const char *text) { return output.find(text) != std::string::npos; };
        CHECK(!says(" is wrong") && !says(" are wrong"));
        // ordering.c also calls the driver itself.
        const bool has_reason = failed_calls_since_strike() > 0 || says("the fill was refused");
        CHECK((code == right_code && says(right_output)) || has_reason);
    }
    finish();
}

// For one that takes a module, and checks its own results.
template <int (*Main)(int, const char **), const char *const &Module = demo_module>
void sweep_example() {
    std::array words{"example", Module};
    judge_example(Main(words.size(), words.data()));
}

void sweep_quickstart() {
    right_output = "Hello, GPU\n";
    judge_example(quickstart_main());
}

void sweep_quickstart_cpp() {
    right_output = "GPU\n";
    judge_example(quickstart_cpp_main());
}

void sweep_demo() {
    right_output = "0 MiB now";
    give_input("a 0 1000\na 1 3000000\nf 0\na 2 500\n");
    std::array words{"demo", demo_module, "/dev/stdin"};
    judge_example(demo_main(words.size(), words.data()));
}

void sweep_heap() {
    right_output = " 0 wrong lists";
    std::array words{"heap", heap_module};
    judge_example(heap_main(words.size(), words.data()));
}

void sweep_server() {
    right_code = 75;
    right_output = "GPUMEM_ERROR_DEVICE_FAULT\n";
    give_input("1000 7\n1000000000000 7\n1000 7\n1000 35184372088832\n");
    std::array words{"server", demo_module};
    judge_example(server_main(words.size(), words.data()));
}

} // namespace

Subjects example_subjects() {
    return {
        {"examples", "quickstart.c", sweep_quickstart},
        {"examples", "quickstart.cpp", sweep_quickstart_cpp},
        {"examples", "heap.c", sweep_heap},
        {"examples", "server.c", sweep_server},
        {"demo", "demo.c", sweep_demo},
        {"manual", "cpp_graph.cpp", sweep_example<cpp_graph_main, test_module>},
        {"manual", "faults.c", sweep_example<faults_main>},
        {"manual", "ordering.c", sweep_example<ordering_main>},
        {"manual", "pools.c", [] { judge_example(pools_main()); }},
        {"manual", "transfers.c", sweep_example<transfers_main>},
    };
}

} // namespace gpumem::sweep

void end_example(int code) {
    gpumem::sweep::judge_example(code);
}
