// Scratch files, and the limits that make writing them fail.
#pragma once

#include "support/catch.h"
#include "support/process.h"

#include <filesystem>
#include <fstream>
#include <set>
#include <sys/resource.h>
#include <unistd.h>

namespace gpumem::testing {

using Names = std::set<std::string>;

inline Names names_in(const std::filesystem::path &folder) {
    Names names;
    for (const auto &entry : std::filesystem::directory_iterator(folder)) {
        names.insert(entry.path().filename());
    }
    return names;
}

// In the build's folder, since /tmp may forbid running the scripts that some tests write.
class Folder {
public:
    Folder() { REQUIRE(mkdtemp(path_.data()) != nullptr); }
    Folder(const Folder &) = delete;
    Folder &operator=(const Folder &) = delete;
    ~Folder() {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }

    std::string operator/(const std::string &name) const { return path_ + "/" + name; }
    Names names() const { return names_in(path_); }

    std::string write(const std::string &name, const std::string &contents) const {
        std::ofstream(*this / name, std::ios::binary) << contents;
        return *this / name;
    }

private:
    std::string path_ = beside_executable("scratch-XXXXXX");
};

// Lowers one of the process's soft limits while it lives.
class LoweredLimit {
public:
    LoweredLimit(int resource, rlim_t value) : resource_(resource) {
        REQUIRE(getrlimit(resource, &before_) == 0);
        const rlimit lowered{value, before_.rlim_max};
        REQUIRE(setrlimit(resource, &lowered) == 0);
    }
    LoweredLimit(const LoweredLimit &) = delete;
    LoweredLimit &operator=(const LoweredLimit &) = delete;
    ~LoweredLimit() { setrlimit(resource_, &before_); }

private:
    int resource_;
    rlimit before_{};
};

} // namespace gpumem::testing
