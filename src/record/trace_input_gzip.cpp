#include "record/trace_input_gzip.h"

#include "record/trace_error.h"

#include <array>
#include <new>

#include <dlfcn.h>

namespace gpumem::trace {

// z_stream, whose layout the soname fixes. zlib checks its size.
struct Gunzip::Stream {
    const unsigned char *input;
    unsigned input_size;
    unsigned long input_total;
    unsigned char *output;
    unsigned output_size;
    unsigned long output_total;
    std::array<void *, 5> unused_pointers;
    int unused_type;
    std::array<unsigned long, 2> unused_numbers;
};

namespace {

constexpr std::array<unsigned char, Gunzip::magic_size> gzip_magic = {0x1F, 0x8B};

class Zlib {
public:
    static constexpr int member_ended = 1;   // Z_STREAM_END
    static constexpr int out_of_memory = -4; // Z_MEM_ERROR
    static constexpr int needs_input = -5;   // Z_BUF_ERROR
    static constexpr int gzip_with_any_window = 16 + 15;

    int (*begin)(void *stream, int window, const char *version, int stream_size) = nullptr;
    int (*inflate)(void *stream, int flush) = nullptr;
    int (*reset)(void *stream) = nullptr;
    int (*end)(void *stream) = nullptr;

    static const Zlib &get() {
        static const Zlib zlib;
        return zlib;
    }

private:
    Zlib() {
        void *library = dlopen("libz.so.1", RTLD_NOW | RTLD_LOCAL);
        if (library == nullptr || !find(library, "inflateInit2_", begin) ||
            !find(library, "inflate", inflate) || !find(library, "inflateReset", reset) ||
            !find(library, "inflateEnd", end)) {
            throw Error(
                "it is gzipped, and zlib (libz.so.1) cannot be loaded: pipe it through zcat");
        }
    }

    template <typename Function>
    static bool find(void *library, const char *name, Function &out) {
        out = reinterpret_cast<Function>(dlsym(library, name));
        return out != nullptr;
    }
};

} // namespace

bool Gunzip::recognises(std::span<const unsigned char> start) {
    return start.size() >= magic_size && start[0] == gzip_magic[0] && start[1] == gzip_magic[1];
}

Gunzip::Gunzip() : stream_(std::make_unique<Stream>()) {
    if (Zlib::get().begin(stream_.get(), Zlib::gzip_with_any_window, "1", sizeof(Stream)) != 0) {
        throw Error("it is gzipped, and zlib cannot start: pipe it through zcat");
    }
}

Gunzip::~Gunzip() {
    Zlib::get().end(stream_.get());
}

size_t Gunzip::unpack(std::span<const unsigned char> &packed, std::span<unsigned char> out) {
    stream_->output = out.data();
    stream_->output_size = out.size();
    do {
        if (is_between_members_) {
            if (packed.empty()) {
                break;
            }
            if (packed.front() != gzip_magic[0]) {
                throw Error("other data follows the gzip data");
            }
            Zlib::get().reset(stream_.get());
        }
        stream_->input = packed.data();
        stream_->input_size = packed.size();
        const int result = Zlib::get().inflate(stream_.get(), 0);
        packed = packed.last(stream_->input_size);
        if (result == Zlib::out_of_memory) {
            throw std::bad_alloc();
        }
        is_between_members_ = result == Zlib::member_ended;
        if (result != 0 && result != Zlib::needs_input && !is_between_members_) {
            throw Error("the gzip data is corrupt");
        }
    } while (stream_->output_size == out.size() && !packed.empty());
    return out.size() - stream_->output_size;
}

void Gunzip::finish() const {
    if (!is_between_members_) {
        throw Error("the gzip data is cut short");
    }
}

} // namespace gpumem::trace
