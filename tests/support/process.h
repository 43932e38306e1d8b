// Child processes, and files that the build puts beside the test program.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace gpumem::testing {

// Sanitizers slow a test many times over, and need few repetitions to see a fault.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool is_sanitized = true;
#else
constexpr bool is_sanitized = false;
#endif

// "NAME=value" entries, laid over this process's environment.
using Environment = std::vector<std::string>;

struct Outcome {
    std::string ending; // "exit 0", "signal 11" or "time limit"
    std::string output; // standard output and standard error together
};

// Runs `command[0]`, and kills it at a time limit.
Outcome run_program(const std::vector<std::string> &command, const Environment &environment = {});

// Runs `body` in a fresh process, for tests that fault, reset, fork or count. The child runs the
// same test again and enters only this one call, so code outside the bodies runs in both.
void isolated(const Environment &environment, const std::function<void()> &body);
void isolated(const std::function<void()> &body);

// Whether this process is such a child.
bool is_isolated();

std::string beside_executable(const std::string &name);
std::string read_file(const std::string &path);

} // namespace gpumem::testing
