#include "trace/input_lines.h"

#include "trace/input_error.h"

#include <array>

namespace gpumem::trace {
namespace {

// The bytes that mean the same wherever in a line they stand.
constexpr std::array<bool, 256> ordinary_bytes = [] {
    std::array<bool, 256> ordinary{};
    for (size_t byte = ' '; byte < ordinary.size(); ++byte) {
        ordinary[byte] = byte != '#' && byte != '"' && byte != '\\';
    }
    return ordinary;
}();

bool ends_line(int byte) {
    return byte == '\n' || byte == '\r' || byte == Input::end;
}

} // namespace

bool Lines::advance() {
    if (ending_ == '\r' && input_.peek() == '\n') {
        input_.get();
    }
    if (input_.peek() == Input::end) {
        return false;
    }
    ++number_;
    text_.clear();
    bool in_string = false;
    size_t escaped_place = SIZE_MAX;
    for (;;) {
        take_ordinary_bytes();
        const int byte = input_.get();
        if (ends_line(byte)) {
            ending_ = byte;
            return true;
        }
        if (byte == '#' && !in_string) {
            ending_ = skip_comment();
            return true;
        }
        check_is_text(byte);
        if (has_strings_ && text_.size() != escaped_place) {
            if (byte == '"') {
                in_string = !in_string;
            } else if (byte == '\\' && in_string) {
                escaped_place = text_.size() + 1;
            }
        }
        text_ += static_cast<char>(byte);
    }
}

std::string_view Lines::text() const {
    // On any line, because joining two files leaves the second one's mark in the middle.
    constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";
    return std::string_view(text_).substr(text_.starts_with(utf8_mark) ? utf8_mark.size() : 0);
}

std::string Lines::locate(uint64_t line) const {
    return input_.name() + ": line " + std::to_string(line);
}

void Lines::fail(const std::string &cause) const {
    throw Error(locate(number_) + ": " + cause);
}

// Takes no more than is buffered, so ordinary bytes may still follow.
void Lines::take_ordinary_bytes() {
    const Input::Bytes bytes = input_.buffered();
    size_t count = 0;
    while (count < bytes.size() && ordinary_bytes[bytes[count]]) {
        ++count;
    }
    text_.append(reinterpret_cast<const char *>(bytes.data()), count);
    input_.skip(count);
    const size_t longest = has_strings_ ? longest_recorded_line : longest_plain_line;
    if (text_.size() > longest && text().size() > longest) {
        fail("the line is too long: over " + std::to_string(longest) + " bytes");
    }
}

// Gives the byte that ends the line.
int Lines::skip_comment() {
    int byte = input_.get();
    for (size_t size = 0; !ends_line(byte); byte = input_.get()) {
        if (++size > longest_comment) {
            fail("the comment is too long: over " + std::to_string(longest_comment) + " bytes");
        }
        // A comment may hold anything but NUL, which shows that the file is not text.
        if (byte == 0) {
            check_is_text(byte);
        }
    }
    return byte;
}

void Lines::check_is_text(int byte) const {
    if (byte >= ' ' || is_blank(byte)) {
        return;
    }
    if (text_.starts_with("\xFF\xFE") || text_.starts_with("\xFE\xFF")) {
        fail("the text is UTF-16 or UTF-32: save it as UTF-8");
    }
    fail(byte == 0 ? "a NUL byte: this is binary data or UTF-16, and a trace is UTF-8 text"
                   : "control character " + std::to_string(byte) +
                         ": this is binary data, and a trace is text, plain or gzipped");
}

} // namespace gpumem::trace
