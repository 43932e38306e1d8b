// Starts the library's own threads.
#pragma once

#include <functional>

namespace gpumem {

/// The thread is detached, and blocks the signals that are meant for the program's own threads.
void start_thread(const char *name, std::function<void()> body);

} // namespace gpumem
