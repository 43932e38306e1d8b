// A file that appears whole or not at all.
#pragma once

#include "base/descriptor.h"

#include <cstdint>
#include <string>
#include <string_view>

namespace gpumem {

/// False, with `errno` set, past the process's limit on file size, where trying raises SIGXFSZ.
bool may_write_file_of(uint64_t size) noexcept;

/// Each step gives false, with `errno` set, if it fails.
class WholeFile {
public:
    WholeFile() = default;
    WholeFile(const WholeFile &) = delete;
    WholeFile &operator=(const WholeFile &) = delete;
    /// Removes a file that was not finished.
    ~WholeFile();

    /// Whether `path` is a regular file, a link to one, or nothing yet. `begin` needs that.
    static bool can_replace(const std::string &path) noexcept;

    /// A file that is there keeps its permissions, and a link to it stays a link.
    bool begin(const std::string &path);
    bool append(std::string_view bytes) noexcept;
    /// For writing at offsets, instead of `append`.
    int descriptor() const noexcept { return file_.get(); }
    bool finish() noexcept;

private:
    std::string path_; // with links followed
    std::string partial_path_;
    Descriptor file_;
    uint64_t size_ = 0;
};

} // namespace gpumem
