// Where rescued bytes go: memory, or a file that appears whole or not at all.
#pragma once

#include "base/whole_file.h"

#include <cstdint>
#include <optional>
#include <string>

namespace gpumem::rescue {

class Target {
public:
    /// One of the two is null.
    Target(void *destination, const char *path);

    void append(const char *bytes, uint64_t size);
    void finish();

private:
    void check(bool is_written) const;

    char *next_;
    std::string path_;
    std::optional<WholeFile> file_;
};

} // namespace gpumem::rescue
