// sweep [GROUP | SUBJECT] [FAILURE,... [N]], sweep coverage, sweep flaws: see
// docs/testing.md.
#include "sweep/driver.h"
#include "sweep/host_memory.h"
#include "sweep/subject.h"
#include "sweep/watcher.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <string_view>

namespace gpumem::sweep {
namespace {

constexpr int most_failures_shown = 4;

std::uint64_t number_setting(const char *name, std::uint64_t usual) {
    const char *setting = std::getenv(name);
    const std::uint64_t number = setting != nullptr ? std::strtoull(setting, nullptr, 10) : usual;
    CHECK(number != 0);
    return number;
}

Plan &shared_plan() {
    static void *memory =
        mmap(nullptr, sizeof(Plan), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return *static_cast<Plan *>(memory);
}

// "" if the run passes. Otherwise how it ended, and what it printed.
std::string try_run(const Subject &subject, Failure failure, std::uint64_t nth,
                    Patience patience = {}) {
    Plan &plan = *new (&shared_plan()) Plan{failure, nth, subject.device};
    const int output = memfd_create("output", 0);
    std::fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
        run(subject, plan, patience);
    }
    int status = 0;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);

    std::string verdict;
    if (status != 0 || !plan.has_passed) {
        verdict.resize(lseek(output, 0, SEEK_END));
        CHECK(pread(output, verdict.data(), verdict.size(), 0) >= 0);
        const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
        verdict.insert(0, signal == SIGALRM ? "hung\n" : signal != 0 ? "crashed\n" : "failed\n");
    }
    close(output);
    return verdict;
}

bool passes(const Subject &subject, Failure failure, std::uint64_t nth) {
    const std::string verdict = try_run(subject, failure, nth);
    if (!verdict.empty()) {
        const char *call = shared_plan().struck_call;
        std::printf("sweep %s %s %lu (at %s) %s", subject.name,
                    failure_names.at(static_cast<std::size_t>(failure)), nth,
                    call != nullptr ? call : "no call", verdict.c_str());
    }
    return verdict.empty();
}

// Threads that poll make the number of steps vary, so a full sweep goes on past that of the clean
// run, for as long as runs reach their step.
bool sweep(const Subject &subject, Failure failure, std::uint64_t clean_steps) {
    const std::uint64_t stride =
        number_setting("GPUMEM_SWEEP_STRIDE", number_setting("GPUMEM_SWEEP_USUAL_STRIDE", 1));
    // Subjects begin alike, so each starts its stride at another step.
    const auto kind = static_cast<std::size_t>(failure);
    std::uint64_t nth = 1 + (std::hash<std::string_view>()(subject.name) + 41 * kind) % stride;
    std::uint64_t runs = 0;
    int failures = 0;
    for (bool goes_on = false; failures < most_failures_shown && (nth <= clean_steps || goes_on);
         nth += stride) {
        failures += passes(subject, failure, nth) ? 0 : 1;
        runs += shared_plan().has_struck ? 1 : 0;
        goes_on = stride == 1 && shared_plan().has_struck;
    }
    std::printf("%s: %lu %s\n", subject.name, runs, failure_names.at(kind));
    return failures == 0;
}

bool sweep(const Subject &subject, const std::vector<Failure> &failures) {
    bool has_passed = passes(subject, Failure::driver, 0);
    const std::vector<std::uint64_t> steps(shared_plan().steps.begin(), shared_plan().steps.end());
    for (const Failure failure : has_passed ? failures : std::vector<Failure>()) {
        has_passed &= sweep(subject, failure, steps.at(static_cast<std::size_t>(failure)));
    }
    return has_passed;
}

Subjects all_subjects() {
    Subjects all;
    for (const Subjects &some :
         {example_subjects(), founding_subjects(), basic_subjects(), ordering_subjects(),
          settling_subjects(), neighbour_subjects(), process_subjects(), memory_subjects(),
          work_subjects(), region_subjects(), rescue_subjects(), share_subjects(),
          keeping_subjects()}) {
        all.insert(all.end(), some.begin(), some.end());
    }
    return all;
}

bool sweep_chosen(std::string_view chosen, const char *kinds, const char *nth) {
    std::vector<Failure> failures;
    for (std::size_t kind = 0; kind < failure_names.size(); ++kind) {
        if (kinds == nullptr || std::strstr(kinds, failure_names[kind]) != nullptr) {
            failures.push_back(static_cast<Failure>(kind));
        }
    }
    Subjects subjects = all_subjects();
    std::erase_if(subjects, [chosen](const Subject &subject) {
        return chosen != "all" && chosen != subject.group && chosen != subject.name;
    });
    CHECK(!subjects.empty() && !failures.empty());

    if (nth != nullptr) { // in this process, for a debugger
        const std::uint64_t step = std::strtoull(nth, nullptr, 10);
        run(subjects[0], *new (&shared_plan()) Plan{failures[0], step, subjects[0].device},
            {.for_the_run = 0});
    }
    bool has_passed = true;
    for (const Subject &subject : subjects) {
        has_passed &= sweep(subject, failures);
    }
    return has_passed;
}

bool notices_flaws() {
    bool has_passed = true;
    for (const Flaw &flaw : flawed_subjects()) {
        const std::string verdict = try_run(flaw.subject, Failure::driver, 0, flaw.patience);
        std::printf("%s: %s\n", flaw.subject.name, verdict.empty() ? "passed" : verdict.c_str());
        has_passed &= verdict.find(flaw.sign) != std::string::npos;
    }
    return has_passed;
}

bool reaches_everything() {
    std::vector<const char *> functions(function_names().begin(), function_names().end());
    std::vector<const char *> calls(entry_point_names().begin(), entry_point_names().end());
    bool has_passed = true;
    for (const Subject &subject : all_subjects()) {
        has_passed &= passes(subject, Failure::driver, 0);
        for (std::size_t index = 0; index < functions.size(); ++index) {
            functions[index] = shared_plan().reached_functions[index] ? nullptr : functions[index];
        }
        for (std::size_t index = 0; index < calls.size(); ++index) {
            calls[index] = shared_plan().reached_entry_points[index] ? nullptr : calls[index];
        }
    }
    std::printf("%zu functions, %zu entry points\n", functions.size(), calls.size());
    functions.insert(functions.end(), calls.begin(), calls.end());
    for (const char *missed : functions) {
        if (missed != nullptr) {
            std::printf("no subject reaches %s\n", missed);
            has_passed = false;
        }
    }
    return has_passed;
}

} // namespace

int main(std::vector<const char *> words) {
    words.resize(4);
    const std::string_view command = words[1] != nullptr ? words[1] : "all";
    if (command == "rescue-helper") {
        return hand_over_socket();
    }
    for (const char *name : {"GPUMEM_COPY_THREADS", "GPUMEM_DEBUG", "GPUMEM_LIMIT", "GPUMEM_POOL",
                             "GPUMEM_RESCUE_HEADROOM", "GPUMEM_SIM_DEVICES", "GPUMEM_SIM_HIDE",
                             "GPUMEM_SIM_SEED", "GPUMEM_TOOL", "GPUMEM_TRACE"}) {
        unsetenv(name);
    }
    setenv("GPUMEM_DRIVER", GPUMEM_BUILD_FOLDER "/tests/sweep/libsweep_driver.so", 1);
    setenv("GPUMEM_SIM_BYTES", "4GiB", 1); // a smaller pool is quicker to set up
    watch_functions();
    watch_host_memory();
    cuda();

    bool has_passed = false;
    if (command == "coverage") {
        has_passed = reaches_everything();
    } else if (command == "flaws") {
        has_passed = notices_flaws();
    } else {
        has_passed = sweep_chosen(command, words[2], words[3]);
    }
    return has_passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

} // namespace gpumem::sweep

int main(int argc, char **argv) {
    return gpumem::sweep::main({argv, argv + argc});
}
