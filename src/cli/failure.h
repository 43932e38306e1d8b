// How the tool fails. A wrong trace throws trace::Error instead.
#pragma once

#include <gpumem.h>

#include <cstdio>
#include <stdexcept>
#include <string>

namespace gpumem::cli {

// The command line is wrong.
class UsageError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

// The request was sound, and could not be carried out.
class RunError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

// The program that `run` was given could not be started.
class StartError : public RunError {
public:
    StartError(const std::string &message, int exit_status)
        : RunError(message), exit_status(exit_status) {}

    int exit_status;
};

// The message of the call that has just failed, with its status's name.
inline std::string describe_last_error(gpumem_status_t status) {
    return std::string(gpumem_last_error_message()) + " (" + gpumem_status_name(status) + ")";
}

// Says nothing if `text` is empty.
inline void warn(const std::string &text) {
    if (!text.empty()) {
        std::fprintf(stderr, "gpumem: warning: %s\n", text.c_str());
    }
}

inline void check(gpumem_status_t status) {
    if (status != GPUMEM_SUCCESS) {
        throw RunError(describe_last_error(status));
    }
}

} // namespace gpumem::cli
