#include "cli/supervisor.h"

#include "base/whole_file.h"
#include "cli/failure.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>
#include <utility>

namespace gpumem::cli {
namespace {

constexpr int exit_cannot_start = 126;
constexpr int exit_not_found = 127;

bool is_among(int signal, std::initializer_list<int> signals) {
    return std::ranges::find(signals, signal) != signals.end();
}

sigset_t all_signals() {
    sigset_t all;
    sigfillset(&all);
    return all;
}

// Lets a blocked signal do to this process what it usually does.
void suffer(int signal) {
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, signal);
    static_cast<void>(raise(signal));
    pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
    pthread_sigmask(SIG_BLOCK, &only, nullptr);
}

// As under nohup.
bool is_ignored(int signal) {
    struct sigaction action {};
    return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

// A terminal signals its whole foreground group, but tells only a session's leader of a hang-up.
bool has_reached(const siginfo_t &signal, pid_t command) {
    const int number = signal.si_signo;
    if (signal.si_code != SI_KERNEL) {
        return signal.si_pid == command || signal.si_pid == getpid();
    }
    return getpgid(command) == getpgrp() &&
           (is_among(number, {SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU, SIGWINCH}) ||
            (is_among(number, {SIGHUP, SIGCONT}) && getsid(0) != getpid()));
}

std::set<pid_t> list_children() {
    std::set<pid_t> children;
    if (siginfo_t any{}; waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT) != 0) {
        return children;
    }
    std::error_code unlisted;
    for (const auto &entry : std::filesystem::directory_iterator("/proc", unlisted)) {
        const std::string name = entry.path().filename();
        if (name.find_first_not_of("0123456789") != std::string::npos) {
            continue;
        }
        // The program's name comes in brackets, and then the state and the parent.
        std::ostringstream facts;
        facts << std::ifstream(entry.path() / "stat").rdbuf();
        std::istringstream rest(facts.str().substr(facts.str().rfind(')') + 1));
        char state = 0;
        pid_t parent = 0;
        if (rest >> state >> parent && parent == getpid()) {
            children.insert(std::stoi(name));
        }
    }
    return children;
}

} // namespace

bool Ending::is_interrupt() const {
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGINT;
}

std::string Ending::describe() const {
    return WIFSIGNALED(status) ? "was ended by signal " + std::to_string(WTERMSIG(status)) + " (" +
                                     strsignal(WTERMSIG(status)) + ")"
                               : "exited with status " + std::to_string(WEXITSTATUS(status));
}

void Ending::imitate() const {
    if (!WIFSIGNALED(status)) {
        std::exit(WEXITSTATUS(status));
    }
    prctl(PR_SET_DUMPABLE, 0);
    static_cast<void>(std::signal(WTERMSIG(status), SIG_DFL));
    suffer(WTERMSIG(status));
    std::exit(128 + WTERMSIG(status)); // A container's first process does not die of its signals.
}

Supervisor::Supervisor() {
    const sigset_t all = all_signals();
    pthread_sigmask(SIG_BLOCK, &all, &earlier_mask_);
    struct sigaction usual {}; // If SIGCHLD is ignored, no status can be had.
    sigaction(SIGCHLD, &usual, &earlier_child_action_);
    getrlimit(RLIMIT_NOFILE, &earlier_open_files_);
    const rlimit highest{earlier_open_files_.rlim_max, earlier_open_files_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &highest);
    earlier_children_ = list_children();
    prctl(PR_SET_CHILD_SUBREAPER, 1); // The command's orphans become this process's children.
}

Ending Supervisor::run(std::vector<char *> words, uint64_t restart_count) {
    words.push_back(nullptr);
    const auto fail_to_start = [&](int error) {
        throw StartError(std::string("cannot run '") + words.front() + "': " + std::strerror(error),
                         error == ENOENT ? exit_not_found : exit_cannot_start);
    };
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
        fail_to_start(errno);
    }
    const Descriptor errors(ends[0]);
    Descriptor commands_end(ends[1]);
    const pid_t parent = getpid();
    const pid_t command = fork();
    if (command == 0) {
        become(words.data(), restart_count, parent, commands_end.get());
    }
    if (command < 0) {
        fail_to_start(errno);
    }
    commands_end = {};
    if (int error = 0; read(errors.get(), &error, sizeof error) == sizeof error) {
        waitpid(command, nullptr, 0);
        fail_to_start(error);
    }

    for (const sigset_t all = all_signals();;) {
        Ending ending;
        for (pid_t ended = 0; (ended = waitpid(-1, &ending.status, WNOHANG)) > 0;) {
            earlier_children_.erase(ended);
            if (ended == command) {
                return ending;
            }
        }
        if (siginfo_t signal{}; sigwaitinfo(&all, &signal) > 0) {
            pass_on(signal, command);
        }
    }
}

void Supervisor::become(char *const *words, uint64_t restart_count, pid_t parent,
                        int errors) const {
    // SIGKILL cannot be passed on in any other way.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent) {
        setenv("GPUMEM_RESTART_COUNT", std::to_string(restart_count).c_str(), 1);
        setrlimit(RLIMIT_NOFILE, &earlier_open_files_);
        sigaction(SIGCHLD, &earlier_child_action_, nullptr);
        pthread_sigmask(SIG_SETMASK, &earlier_mask_, nullptr);
        execvp(words[0], words);
    }
    const int error = errno;
    _exit(write(errors, &error, sizeof error) < 0 ? exit_cannot_start : exit_not_found);
}

void Supervisor::pass_on(const siginfo_t &signal, pid_t command) {
    const int number = signal.si_signo;
    if (is_among(number, {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) && !is_ignored(number)) {
        is_asked_to_stop_ = true;
    }
    if (command != 0 && number != SIGCHLD && !has_reached(signal, command)) {
        kill(command, number);
    }
    if (is_among(number, {SIGTSTP, SIGTTIN, SIGTTOU})) { // The shell watches this process.
        suffer(number);
    }
}

bool Supervisor::take_request_to_stop() {
    const sigset_t all = all_signals();
    const timespec at_once{};
    for (siginfo_t signal{}; sigtimedwait(&all, &signal, &at_once) > 0;) {
        pass_on(signal, 0);
    }
    return std::exchange(is_asked_to_stop_, false);
}

// Each that dies leaves its own children to this process, so it takes several rounds.
void Supervisor::end_leftovers() {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point limit = Clock::now() + std::chrono::seconds(60);
    for (bool has_any = true; has_any;) {
        has_any = false;
        for (const pid_t child : list_children()) {
            if (!earlier_children_.contains(child) && kill(child, SIGKILL) == 0) {
                has_any = true;
                waitpid(child, nullptr, WNOHANG);
            }
        }
        if (has_any && Clock::now() > limit) {
            warn("a process that the command left behind was killed, and has not yet died");
            return;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(has_any ? 5 : 0));
    }
}

} // namespace gpumem::cli
