// Unpacks gzip data piece by piece. zlib is opened at run time, so that a plain trace does not
// need it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace gpumem::trace {

// Members may be joined, and nothing else may follow them: zlib's own gzread would drop that
// silently. Every function throws Error, whose message is the cause alone.
class Gunzip {
public:
    static constexpr size_t magic_size = 2;
    static bool recognises(std::span<const unsigned char> start);

    Gunzip();
    ~Gunzip();
    Gunzip(const Gunzip &) = delete;
    Gunzip &operator=(const Gunzip &) = delete;

    // Takes from the front of `packed`, and gives the bytes written. 0 means that it needs more.
    size_t unpack(std::span<const unsigned char> &packed, std::span<unsigned char> out);

    // Call when there is no more.
    void finish() const;

private:
    struct Stream;

    std::unique_ptr<Stream> stream_;
    bool is_between_members_ = false;
};

} // namespace gpumem::trace
