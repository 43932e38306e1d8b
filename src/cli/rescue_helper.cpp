// The process that the library starts to read a faulted process's memory.
#include "cli/commands.h"
#include "cli/failure.h"

#include <filesystem>
#include <vector>

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace gpumem::cli {
namespace {

constexpr int rescue_socket = 3;

// An inherited descriptor would keep the parent's pipes, sockets and GPU memory alive.
void close_inherited_descriptors() {
#ifdef SYS_close_range
    if (syscall(SYS_close_range, rescue_socket + 1, ~0U, 0) == 0) {
        return;
    }
#endif
    // Before Linux 5.9, or in a sandbox. Listed first, since the entry has a descriptor too.
    std::vector<int> descriptors;
    std::error_code unlisted;
    for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd", unlisted)) {
        descriptors.push_back(std::stoi(entry.path().filename()));
    }
    for (const int descriptor : descriptors) {
        if (descriptor > rescue_socket) {
            close(descriptor);
        }
    }
}

// Each page arrives as a descriptor. If this fails, small rescues still work.
void raise_open_file_limit() {
    rlimit limit{};
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

} // namespace

void run_rescue_helper() {
    raise_open_file_limit();
    close_inherited_descriptors();
    check(gpumem_rescue_serve(rescue_socket));
}

} // namespace gpumem::cli
