#include "support/process.h"

#include "support/assertions.h"
#include "support/simulator.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

namespace gpumem::testing {
namespace {

constexpr const char *body_variable = "GPUMEM_TEST_BODY";
// Catch2 can succeed with no test run, so a child also has to say that it got through its body.
constexpr const char *body_finished = "[the isolated body finished]";

std::filesystem::path executable() {
    return std::filesystem::read_symlink("/proc/self/exe");
}

std::vector<std::string> merged(const Environment &changes) {
    std::map<std::string, std::string> by_name;
    const auto put = [&](const std::string &entry) {
        by_name[entry.substr(0, entry.find('='))] = entry;
    };
    for (char **entry = environ; *entry != nullptr; ++entry) {
        put(*entry);
    }
    for (const std::string &entry : changes) {
        put(entry);
    }
    // Otherwise ThreadSanitizer sleeps for a second at each exit.
    by_name.try_emplace("TSAN_OPTIONS", "TSAN_OPTIONS=").first->second += ":atexit_sleep_ms=0";

    std::vector<std::string> entries;
    entries.reserve(by_name.size());
    for (const auto &[name, entry] : by_name) {
        entries.push_back(entry);
    }
    return entries;
}

std::vector<char *> null_terminated(const std::vector<std::string> &strings) {
    std::vector<char *> pointers;
    pointers.reserve(strings.size() + 1);
    for (const std::string &text : strings) {
        pointers.push_back(const_cast<char *>(text.c_str()));
    }
    pointers.push_back(nullptr);
    return pointers;
}

// Returns false if the time limit comes before the end of the output.
bool read_to_end(int descriptor, std::string &output) {
    using Clock = std::chrono::steady_clock;
    // The simulator shares a busy CPU with sanitizers; on a GPU a hang wastes scarce time.
    const auto deadline = Clock::now() + std::chrono::seconds(on_simulator() ? 60 : 15);
    while (Clock::now() < deadline) {
        pollfd source{descriptor, POLLIN, 0};
        if (poll(&source, 1, 100) <= 0) {
            continue;
        }
        std::array<char, 4096> chunk{};
        const ssize_t size = read(descriptor, chunk.data(), chunk.size());
        if (size <= 0) {
            return true;
        }
        output.append(chunk.data(), size);
    }
    return false;
}

std::string as_test_filter(const std::string &name) {
    std::string filter;
    for (const char letter : name) {
        if (letter == ',' || letter == '[' || letter == '\\') {
            filter += '\\';
        }
        filter += letter;
    }
    return filter;
}

} // namespace

Outcome run_program(const std::vector<std::string> &command, const Environment &environment) {
    std::array<int, 2> ends{};
    expect(pipe2(ends.data(), O_CLOEXEC) == 0, "cannot make a pipe", OnFailure::stop);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    pid_t child = 0;
    const int error =
        posix_spawn(&child, command[0].c_str(), &actions, nullptr, null_terminated(command).data(),
                    null_terminated(merged(environment)).data());
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    Outcome outcome;
    const bool in_time = read_to_end(ends[0], outcome.output);
    close(ends[0]);
    expect(error == 0, "cannot start " + command[0], OnFailure::stop);
    if (!in_time) {
        kill(child, SIGKILL);
    }
    int status = 0;
    waitpid(child, &status, 0);
    if (!in_time) {
        outcome.ending = "time limit";
    } else if (WIFEXITED(status)) {
        outcome.ending = "exit " + std::to_string(WEXITSTATUS(status));
    } else {
        outcome.ending = "signal " + std::to_string(WTERMSIG(status));
    }
    return outcome;
}

void isolated(const Environment &environment, const std::function<void()> &body) {
    static std::map<std::string, int> calls_by_test;
    const std::string test = current_test_name();
    const std::string this_call = std::to_string(calls_by_test[test]++);

    if (const char *chosen_call = std::getenv(body_variable)) {
        if (this_call == chosen_call) {
            body();
            std::puts(body_finished);
        }
        return;
    }
    Environment marked = environment;
    marked.push_back(std::string(body_variable) + "=" + this_call);
    const Outcome outcome = run_program({executable(), as_test_filter(test)}, marked);
    const bool passed = outcome.ending == "exit 0" && mentions(outcome.output, body_finished);
    if (!passed) {
        // Not as part of the message, which Catch2 would wrap again.
        std::fputs(outcome.output.c_str(), stdout);
    }
    expect(passed, "child " + this_call + ", whose output is above, ended with " + outcome.ending,
           OnFailure::carry_on);
}

void isolated(const std::function<void()> &body) {
    isolated({}, body);
}

bool is_isolated() {
    return std::getenv(body_variable) != nullptr;
}

std::string beside_executable(const std::string &name) {
    return executable().parent_path() / name;
}

std::string read_file(const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    expect(file.good(), "cannot read " + path, OnFailure::stop);
    std::ostringstream contents;
    contents << file.rdbuf();
    return contents.str();
}

} // namespace gpumem::testing
