// Keeps the simulator's files out of the places of the standard streams.
#pragma once

#include <fcntl.h>
#include <unistd.h>

namespace gpumem::sim {

// If a program has closed its standard output, its text must not end up in simulated memory.
inline int above_standard_streams(int descriptor) {
    if (descriptor < 0 || descriptor > STDERR_FILENO) {
        return descriptor;
    }
    const int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(descriptor);
    return moved;
}

} // namespace gpumem::sim
