// The bytes of a trace, from a file or standard input, plain or gzipped.
#pragma once

#include "base/descriptor.h"
#include "trace/input_gzip.h"

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace gpumem::trace {

class Input {
public:
    using Bytes = std::span<const unsigned char>;
    static constexpr int end = -1;

    // "-" is standard input. This, `get` and `peek` throw Error.
    explicit Input(const std::string &path);

    // The next byte, or `end`.
    int get() {
        const int byte = peek();
        skip(byte == end ? 0 : 1);
        return byte;
    }

    // The next byte, or `end`, which is left to be read again.
    int peek() { return unread_.empty() && !refill() ? end : unread_.front(); }

    // The next bytes, as far as they have been read already. It may be empty before the end.
    Bytes buffered() const { return unread_; }
    void skip(size_t count) { unread_ = unread_.subspan(count); }

    // What messages call this input.
    const std::string &name() const { return name_; }

private:
    bool refill();
    Bytes read_file(size_t least);
    Bytes unpack();
    [[noreturn]] void fail(const std::string &cause) const;

    std::string name_;
    std::vector<unsigned char> file_buffer_;
    std::vector<unsigned char> unpacked_buffer_;
    Descriptor file_;
    bool has_started_ = false;
    bool has_ended_ = false;
    std::optional<Gunzip> gunzip_;
    Bytes packed_; // in `file_buffer_`
    Bytes unread_; // in either buffer
};

} // namespace gpumem::trace
