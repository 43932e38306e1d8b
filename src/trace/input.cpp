#include "trace/input.h"

#include "trace/input_error.h"

#include <cerrno>

#include <fcntl.h>
#include <unistd.h>

namespace gpumem::trace {
namespace {

constexpr size_t buffer_bytes = size_t{64} * 1024;

} // namespace

Input::Input(const std::string &path)
    : name_(path == "-" ? "standard input" : path), file_buffer_(buffer_bytes),
      file_(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                        : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (!file_) {
        fail(system_error_text());
    }
}

bool Input::refill() {
    try {
        if (!gunzip_) {
            const bool is_start = !std::exchange(has_started_, true);
            unread_ = read_file(is_start ? Gunzip::magic_size : 1);
            if (is_start && Gunzip::recognises(unread_)) {
                packed_ = std::exchange(unread_, {});
                gunzip_.emplace();
                unpacked_buffer_.resize(buffer_bytes);
            }
        }
        if (gunzip_) {
            unread_ = unpack();
        }
    } catch (const Error &cause) {
        fail(cause.what());
    }
    return !unread_.empty();
}

// Gives fewer than `least` bytes only at the end. A pipe may hand them over one by one.
Input::Bytes Input::read_file(size_t least) {
    size_t size = 0;
    // A terminal gives its end of input only once, so it must not be asked again.
    while (size < least && !has_ended_) {
        const ssize_t count = read(file_.get(), &file_buffer_[size], file_buffer_.size() - size);
        if (count >= 0) {
            size += static_cast<size_t>(count);
            has_ended_ = count == 0;
        } else if (errno != EINTR) {
            throw Error(system_error_text());
        }
    }
    return {file_buffer_.data(), size};
}

Input::Bytes Input::unpack() {
    for (;;) {
        if (const size_t size = gunzip_->unpack(packed_, unpacked_buffer_)) {
            return {unpacked_buffer_.data(), size};
        }
        packed_ = read_file(1);
        if (packed_.empty()) {
            gunzip_->finish();
            return {};
        }
    }
}

void Input::fail(const std::string &cause) const {
    throw Error("cannot read " + name_ + ": " + cause);
}

} // namespace gpumem::trace
