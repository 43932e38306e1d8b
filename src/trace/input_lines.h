// Splits a trace into lines, drops their comments, and refuses what is not text.
#pragma once

#include "trace/input.h"
#include "trace/input_limits.h"

#include <cstdint>
#include <string>
#include <string_view>

namespace gpumem::trace {

inline bool is_blank(int byte) {
    return byte == ' ' || byte == '\t' || byte == '\f' || byte == '\v';
}

class Lines {
public:
    // "-" is standard input. This and `advance` throw Error.
    explicit Lines(const std::string &path) : input_(path) {}

    // False once the input has ended.
    bool advance();

    // From here on, a `#` between double quotes starts no comment, and a line may hold a message.
    void allow_strings() { has_strings_ = true; }

    // Less its byte-order mark, its comment and its line end.
    std::string_view text() const;
    uint64_t number() const { return number_; } // from 1
    bool has_line_end() const { return ending_ != Input::end; }

    // "NAME: line N", to start a message with.
    std::string locate(uint64_t line) const;
    [[noreturn]] void fail(const std::string &cause) const;

private:
    void take_ordinary_bytes();
    int skip_comment();
    void check_is_text(int byte) const;

    Input input_;
    std::string text_;
    uint64_t number_ = 0;
    int ending_ = '\n';
    bool has_strings_ = false;
};

} // namespace gpumem::trace
