// Where a command writes its result.
#pragma once

#include <string>
#include <string_view>

namespace gpumem::cli {

// A regular file appears whole or not at all. "-" is standard output. That, a device or a pipe
// cannot be replaced, and is written in place.
class OutputFile {
public:
    // Leaves no file, but reports a place that cannot be written before any work is spent. This and
    // `write` throw RunError.
    explicit OutputFile(std::string path);

    // Whether `write` would replace the file at `path`, where "-" is standard input.
    bool would_replace(const std::string &path) const;

    void write(std::string_view content) const;

private:
    void check_written(bool is_written) const;

    std::string path_;
    bool is_replaced_;
};

} // namespace gpumem::cli
