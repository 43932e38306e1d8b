// Runs a command so that it cannot tell that it is not this process.
//
// It shares this process's group, so it has the terminal, and hears Ctrl-C and Ctrl-Z by itself.
// Signals that come to this process alone are passed on.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <csignal>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace gpumem::cli {

// How a process ended, as `waitpid` gives it.
struct Ending {
    int status = 0;

    bool is_success() const { return status == 0; }
    bool is_interrupt() const;
    // "exited with status 3", for one.
    std::string describe() const;
    // Ends this process in the same way, but with no core dump.
    [[noreturn]] void imitate() const;
};

class Supervisor {
public:
    // Blocks all signals, so make it before any thread. It also raises the limit on open files,
    // which the command does not inherit.
    Supervisor();

    // Waits for the command's end. Throws StartError.
    Ending run(std::vector<char *> words, uint64_t restart_count);

    // Whether Ctrl-C, a hang-up or SIGTERM has come since the last call.
    bool take_request_to_stop();

    // Kills what the command has left running, which could still be writing or hold memory.
    void end_leftovers();

private:
    [[noreturn]] void become(char *const *words, uint64_t restart_count, pid_t parent,
                             int errors) const;
    // `command` is 0 if none is running.
    void pass_on(const siginfo_t &signal, pid_t command);

    sigset_t earlier_mask_{};
    struct sigaction earlier_child_action_ {};
    rlimit earlier_open_files_{};
    std::set<pid_t> earlier_children_; // of the shell that became this process
    bool is_asked_to_stop_ = false;
};

} // namespace gpumem::cli
