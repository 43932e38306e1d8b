#include "record/trace_input.h"

#include "record/trace_error.h"

#include <cerrno>
#include <system_error>

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

namespace gpumem::trace {
namespace {

constexpr size_t buffer_bytes = size_t{64} * 1024;

// zlib is opened at run time, so that neither the build nor a plain trace needs it. Its gzip
// functions pass other data through unchanged, which spares us looking ahead in a pipe.
class Zlib {
public:
    static constexpr int system_error = -1; // Z_ERRNO
    static constexpr int cut_short = -5;    // Z_BUF_ERROR

    void *(*open)(int descriptor, const char *mode) = nullptr;
    int (*read)(void *file, void *buffer, unsigned size) = nullptr;
    const char *(*error)(void *file, int *code) = nullptr;
    int (*close)(void *file) = nullptr;

    // Null if zlib is not installed.
    static const Zlib *get() {
        static Zlib zlib;
        static const bool loaded = zlib.load();
        return loaded ? &zlib : nullptr;
    }

private:
    bool load() {
        void *library = dlopen("libz.so.1", RTLD_NOW | RTLD_LOCAL);
        return library != nullptr && find(library, "gzdopen", open) &&
               find(library, "gzread", read) && find(library, "gzerror", error) &&
               find(library, "gzclose", close);
    }

    template <typename Function>
    static bool find(void *library, const char *name, Function &out) {
        out = reinterpret_cast<Function>(dlsym(library, name));
        return out != nullptr;
    }
};

std::string describe_errno() {
    return std::generic_category().message(errno);
}

} // namespace

Input::Input(const std::string &path)
    : name_(path == "-" ? "standard input" : path), buffer_(buffer_bytes) {
    descriptor_ = path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                              : open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor_ < 0) {
        fail(describe_errno());
    }
    if (const Zlib *zlib = Zlib::get()) {
        zlib_file_ = zlib->open(descriptor_, "rb");
    }
}

Input::~Input() {
    if (zlib_file_ != nullptr) {
        Zlib::get()->close(zlib_file_);
    } else {
        close(descriptor_);
    }
}

bool Input::refill() {
    // A terminal gives its end of input only once, so it must not be asked again.
    if (!ended_) {
        filled_ = zlib_file_ != nullptr ? read_through_zlib() : read_plain();
        position_ = 0;
        ended_ = filled_ == 0;
    }
    return !ended_;
}

size_t Input::read_plain() {
    ssize_t count = 0;
    do {
        count = read(descriptor_, buffer_.data(), buffer_.size());
    } while (count < 0 && errno == EINTR);
    if (count < 0) {
        fail(describe_errno());
    }
    const bool at_start = filled_ == 0;
    if (at_start && count >= 2 && buffer_[0] == 0x1F && buffer_[1] == 0x8B) {
        fail("it is gzipped, and zlib (libz.so.1) cannot be loaded: pipe it through zcat");
    }
    return static_cast<size_t>(count);
}

size_t Input::read_through_zlib() {
    const Zlib &zlib = *Zlib::get();
    const int count = zlib.read(zlib_file_, buffer_.data(), buffer_bytes);
    if (count > 0) {
        return static_cast<size_t>(count);
    }
    int code = 0;
    zlib.error(zlib_file_, &code);
    if (code == Zlib::system_error) {
        fail(describe_errno());
    }
    if (code != 0) {
        fail(code == Zlib::cut_short ? "the gzip data is cut short" : "the gzip data is corrupt");
    }
    return 0;
}

void Input::fail(const std::string &cause) const {
    throw Error("cannot read " + name_ + ": " + cause);
}

} // namespace gpumem::trace
