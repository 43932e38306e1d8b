// Keeps a peer's exceptions on its own side of the C interface.
#pragma once

#include <exception>
#include <string>

/// Null, or a message that lasts until this thread's next failure.
template <typename Work>
const char *attempt(Work &&work) {
    try {
        work();
        return nullptr;
    } catch (const std::exception &error) {
        thread_local std::string message;
        message = error.what();
        return message.c_str();
    }
}
