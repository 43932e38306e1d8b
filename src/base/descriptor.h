// Files, and the errors of system calls.
#pragma once

#include <csignal>
#include <string>
#include <string_view>
#include <utility>

namespace gpumem {

class Descriptor {
public:
    Descriptor() noexcept = default;
    /// A negative number is none. One that a closed standard stream has left free is traded for
    /// another, or else the program's own output would go there.
    explicit Descriptor(int number) noexcept;
    Descriptor(Descriptor &&other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Descriptor &operator=(Descriptor other) noexcept {
        std::swap(number_, other.number_);
        return *this;
    }
    ~Descriptor();

    explicit operator bool() const noexcept { return number_ >= 0; }
    int get() const noexcept { return number_; }

    /// False, with `errno` set, if not all were written. It raises no signal.
    bool write(std::string_view bytes) const noexcept;

    /// For a descriptor that other code has closed. Its number may be another file's by now.
    void disown() noexcept { number_ = -1; }

private:
    int number_ = -1;
};

/// While one lives, a write of this thread's to a closed pipe, or past the limit on file size, only
/// fails. It would otherwise kill the process, or run a handler that is meant for the program's
/// writes.
class NoWriteSignals {
public:
    NoWriteSignals() noexcept;
    NoWriteSignals(const NoWriteSignals &) = delete;
    NoWriteSignals &operator=(const NoWriteSignals &) = delete;
    ~NoWriteSignals();

private:
    sigset_t earlier_mask_{};
    sigset_t already_pending_{};
};

/// What `errno` says.
std::string system_error_text();

/// The folder that this library was loaded from, with a final slash. Empty if it is not known.
const std::string &library_folder();

} // namespace gpumem
