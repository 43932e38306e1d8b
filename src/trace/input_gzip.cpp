#include "trace/input_gzip.h"

#include "trace/input_error.h"

#include <array>
#include <new>

#include <dlfcn.h>

#ifndef GPUMEM_WITHOUT_GZIP
#define ZLIB_CONST
#include <zlib.h>
#endif

namespace gpumem::trace {

constexpr std::array<unsigned char, Gunzip::magic_size> gzip_magic = {0x1F, 0x8B};

bool Gunzip::recognises(std::span<const unsigned char> start) {
    return start.size() >= magic_size && start[0] == gzip_magic[0] && start[1] == gzip_magic[1];
}

#ifdef GPUMEM_WITHOUT_GZIP

struct Gunzip::Stream {};

Gunzip::Gunzip() {
    throw Error("it is gzipped, and this tool was built without zlib: pipe it through zcat");
}

Gunzip::~Gunzip() = default;

size_t Gunzip::unpack(std::span<const unsigned char> &, std::span<unsigned char>) {
    return 0;
}

#else

struct Gunzip::Stream : z_stream {};

namespace {

class Zlib {
public:
    decltype(&inflateInit2_) begin = nullptr;
    decltype(&::inflate) inflate = nullptr;
    decltype(&inflateReset) reset = nullptr;
    decltype(&inflateEnd) end = nullptr;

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

Gunzip::Gunzip() : stream_(std::make_unique<Stream>()) {
    constexpr int gzip_with_any_window = 16 + MAX_WBITS;
    if (Zlib::get().begin(stream_.get(), gzip_with_any_window, ZLIB_VERSION, sizeof(z_stream)) !=
        Z_OK) {
        throw Error("it is gzipped, and zlib cannot start: pipe it through zcat");
    }
}

Gunzip::~Gunzip() {
    Zlib::get().end(stream_.get());
}

size_t Gunzip::unpack(std::span<const unsigned char> &packed, std::span<unsigned char> out) {
    stream_->next_out = out.data();
    stream_->avail_out = out.size();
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
        stream_->next_in = packed.data();
        stream_->avail_in = packed.size();
        const int result = Zlib::get().inflate(stream_.get(), Z_NO_FLUSH);
        packed = packed.last(stream_->avail_in);
        if (result == Z_MEM_ERROR) {
            throw std::bad_alloc();
        }
        is_between_members_ = result == Z_STREAM_END;
        if (result != Z_OK && result != Z_BUF_ERROR && !is_between_members_) {
            throw Error("the gzip data is corrupt");
        }
    } while (stream_->avail_out == out.size() && !packed.empty());
    return out.size() - stream_->avail_out;
}

#endif

void Gunzip::finish() const {
    if (!is_between_members_) {
        throw Error("the gzip data is cut short");
    }
}

} // namespace gpumem::trace
