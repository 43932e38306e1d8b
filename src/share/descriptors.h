// Descriptors that keep memory or a connection alive, and the limit on how many can be open.
#pragma once

#include "base/descriptor.h"
#include "base/lock_order.h"

#include <vector>

namespace gpumem::share {

/// No child inherits one, whether or not it goes on to exec. A child's copy would keep memory from
/// going back, and would hide this process's death from the other end of a socket.
class PrivateDescriptor {
public:
    /// Holds off `fork` between a call that opens descriptors and their adoption. No
    /// PrivateDescriptor may be moved or destroyed meanwhile.
    class Opening {
    public:
        Opening();

    private:
        std::lock_guard<Mutex<LockRank::leaf>> lock_;
    };

    PrivateDescriptor() noexcept = default;
    /// `file` is close-on-exec, or none.
    PrivateDescriptor(Descriptor file, const Opening &opening) noexcept;
    PrivateDescriptor(PrivateDescriptor &&other) noexcept { replace_with(&other); }
    PrivateDescriptor &operator=(PrivateDescriptor &&other) noexcept {
        replace_with(&other);
        return *this;
    }
    ~PrivateDescriptor() { replace_with(nullptr); }

    explicit operator bool() const noexcept { return static_cast<bool>(file_); }
    int get() const noexcept { return file_.get(); }
    const Descriptor &file() const noexcept { return file_; }

private:
    static void close_all_in_child() noexcept;

    void replace_with(PrivateDescriptor *other) noexcept;
    void link() noexcept;
    void unlink() noexcept;

    Descriptor file_;
    // The open ones are listed through themselves, so that adopting one cannot fail.
    PrivateDescriptor *previous_ = nullptr;
    PrivateDescriptor *next_ = nullptr;
};

template <typename Files>
std::vector<int> numbers_of(const Files &files) {
    std::vector<int> numbers;
    numbers.reserve(files.size());
    for (const auto &file : files) {
        numbers.push_back(file.get());
    }
    return numbers;
}

/// Once there are many private descriptors, the soft limit on open files rises with their count, so
/// that they take nothing from the program. Call this before `count` more arrive at once.
void expect_descriptors(size_t count);

/// Doubles the soft limit, which also bounds the descriptors that are on their way to other
/// processes. False at the hard limit.
bool double_open_file_limit();

[[noreturn]] void fail_for_open_files();

/// After a failure whose cause is not known: calls `fail_for_open_files` if the limit is very
/// near.
void blame_open_file_limit();

/// For a system call that has just failed to open something.
[[noreturn]] void fail_to_open(const char *what);

} // namespace gpumem::share
