#include "trace/writer.h"

#include "base/descriptor.h"
#include "base/error_store.h"
#include "base/lock_order.h"
#include "base/process.h"
#include "trace/input_limits.h"

#include <charconv>
#include <chrono>
#include <fcntl.h>
#include <mutex>
#include <set>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace gpumem::trace_writer {
namespace {

/// Tells one file from another. Zeros for a descriptor that is not open.
std::pair<dev_t, ino_t> identify(const Descriptor &file) noexcept {
    struct stat facts {};
    fstat(file.get(), &facts);
    return {facts.st_dev, facts.st_ino};
}

class Recording {
public:
    Recording(Descriptor file, std::string path)
        : file_(std::move(file)), path_(std::move(path)), identity_(identify(file_)) {}

    /// `compose(time)` adds a line's fields, or none.
    template <typename Compose>
    void write_line(Compose &&compose) noexcept {
        const std::lock_guard lock(mutex_);
        if (!file_) {
            return;
        }
        try {
            const uint64_t now = std::chrono::nanoseconds(Clock::now() - start_).count();
            compose(now);
            if (!buffer_.empty() && buffer_.back() == ' ') {
                buffer_.back() = '\n';
            }
            if (is_urgent || buffer_.size() >= most_buffered ||
                now - flushed_at_ >= longest_delay_ns) {
                flushed_at_ = now;
                flush();
            }
        } catch (...) {
            file_ = {}; // A trace with a gap could not be replayed.
            queue_error(Error::current());
        }
    }

    template <typename... Numbers>
    void put(std::string_view word, Numbers... numbers) {
        buffer_.append(word) += ' ';
        (put_number(numbers), ...);
    }

    void put_quoted(std::string_view bytes) {
        buffer_ += '"';
        for (const char byte : bytes) {
            const auto code = static_cast<unsigned char>(byte);
            if (code < 0x20 || code == 0x7F) {
                constexpr std::string_view digits = "0123456789abcdef";
                buffer_ += {'\\', 'x', digits[code / 16], digits[code % 16]};
            } else {
                buffer_.append(byte == '"' || byte == '\\' ? "\\" : "") += byte;
            }
        }
        buffer_ += "\" ";
    }

    // For `compose`.
    bool is_urgent = false;
    bool has_ended = false;
    uint64_t reserved = 0;
    std::set<uint64_t> excused;

private:
    using Clock = std::chrono::steady_clock;
    static constexpr size_t most_buffered = size_t{64} << 10;
    static constexpr uint64_t longest_delay_ns = 100'000'000;

    void flush() {
        if (identify(file_) != identity_) {
            file_.disown();
            fail(GPUMEM_ERROR_IO, "the trace ", path_, " ends early: other code closed its file");
        }
        if (!file_.write(buffer_)) {
            fail(GPUMEM_ERROR_IO, "the trace ", path_, " ends early: ", system_error_text());
        }
        buffer_.clear();
    }

    void put_number(uint64_t number) {
        std::array<char, 20> digits{};
        buffer_.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr) +=
            ' ';
    }

    Mutex<LockRank::trace> mutex_;
    Descriptor file_;
    std::string path_;
    std::pair<dev_t, ino_t> identity_;
    std::string buffer_;
    Clock::time_point start_ = Clock::now();
    uint64_t flushed_at_ = 0;
};

std::atomic<Recording *> recording{nullptr}; // never destroyed

template <typename Compose>
void record(Compose &&compose) noexcept {
    Recording *out = recording.load(std::memory_order_acquire);
    if (out != nullptr && !process::is_forked()) {
        out->write_line([&](uint64_t now) {
            if (!out->has_ended) {
                compose(*out, now);
            }
        });
    }
}

/// This comes after the program's own exit handlers and static destructors.
[[gnu::destructor]] void end_recording() noexcept {
    record([](Recording &out, uint64_t now) {
        out.put("e", now);
        out.is_urgent = out.has_ended = true;
    });
}

[[noreturn]] void refuse_trace(const std::string &path) {
    fail(GPUMEM_ERROR_IO, "GPUMEM_TRACE: cannot write ", path, ": ", system_error_text());
}

/// None if another process is recording in that file. A pipe or a device is not locked or cut.
Descriptor open_trace(const std::string &path) {
    Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    struct stat facts {};
    const bool is_regular = file && fstat(file.get(), &facts) == 0 && S_ISREG(facts.st_mode);
    if (is_regular && flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        return {};
    }
    if (!file || (is_regular && ftruncate(file.get(), 0) != 0)) {
        refuse_trace(path);
    }
    return file;
}

} // namespace

void start(std::string path) {
    for (size_t at = path.find("%p"); at != std::string::npos; at = path.find("%p")) {
        path.replace(at, 2, std::to_string(getpid()));
    }
    Descriptor file = open_trace(path);
    for (; !file; file = open_trace(path)) {
        path += text(".", getpid());
    }
    if (!file.write("gpumem-trace 1\n")) {
        // The setting is not to blame for these two, which could as well have come a moment later.
        if (errno != EPIPE && errno != EFBIG) {
            refuse_trace(path);
        }
        const std::string cause = system_error_text();
        queue_error({GPUMEM_ERROR_IO, text("the trace ", path, " ends early: ", cause)});
        return;
    }
    recording = std::make_unique<Recording>(std::move(file), std::move(path)).release();
}

void name_stream(uint32_t stream, std::string_view label) noexcept {
    record([&](Recording &out, uint64_t) {
        out.put("s", stream);
        out.put_quoted(label.substr(0, trace::longest_label));
    });
}

void allocate(uint64_t address, uint64_t size, uint32_t stream, const char *label) noexcept {
    record([&](Recording &out, uint64_t now) {
        out.put("a", address, size, now, stream);
        if (*label != '\0') {
            out.put_quoted(std::string_view(label).substr(0, trace::longest_label));
        }
    });
}

void free(uint64_t address) noexcept {
    record([&](Recording &out, uint64_t now) {
        if (!out.excused.contains(address)) {
            out.put("f", address, now);
        }
    });
}

void note_skipped_free(uint64_t address) noexcept {
    record([&](Recording &out, uint64_t now) {
        if (out.excused.insert(address).second) {
            out.put("f", address, now);
        }
    });
}

void change_reserved(uint64_t change) noexcept {
    record([&](Recording &out, uint64_t now) { out.put("r", out.reserved += change, now); });
}

void fault(std::string_view message) noexcept {
    record([&](Recording &out, uint64_t now) {
        out.put("x", now);
        out.put_quoted(message.substr(0, trace::longest_message));
        out.is_urgent = true;
    });
}

} // namespace gpumem::trace_writer
