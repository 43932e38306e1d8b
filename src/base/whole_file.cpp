#include "base/whole_file.h"

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <fcntl.h>
#include <filesystem>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

namespace gpumem {
namespace {

/// Where a path's links lead, even if no file is there yet.
std::filesystem::path behind_links(std::filesystem::path path) {
    std::error_code error;
    // A circle of links fails in another way, so this ends.
    for (struct stat facts{}; stat(path.c_str(), &facts) != 0 && errno == ENOENT;) {
        const std::filesystem::path target = std::filesystem::read_symlink(path, error);
        if (error) {
            return path;
        }
        path = path.parent_path() / target;
    }
    const std::filesystem::path existing = std::filesystem::canonical(path, error);
    return error ? path : existing;
}

} // namespace

bool may_write_file_of(uint64_t size) noexcept {
    rlimit limit{};
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur) {
        return true;
    }
    errno = EFBIG;
    return false;
}

WholeFile::~WholeFile() {
    if (!partial_path_.empty()) {
        unlink(partial_path_.c_str());
    }
}

bool WholeFile::can_replace(const std::string &path) noexcept {
    struct stat facts {};
    return stat(path.c_str(), &facts) != 0 || S_ISREG(facts.st_mode);
}

bool WholeFile::begin(const std::string &path) {
    // The final rename would replace a link, where the user means to write through it.
    path_ = behind_links(path);
    struct stat facts {};
    const bool replaces = stat(path_.c_str(), &facts) == 0;

    static std::atomic<uint64_t> files_begun{0};
    std::string partial;
    do {
        partial = std::filesystem::path(path_).replace_filename(
            "gpumem-" + std::to_string(getpid()) + "-" + std::to_string(++files_begun) +
            ".partial");
        file_ = Descriptor(open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                replaces ? facts.st_mode & 0777 : 0666));
    } while (!file_ && errno == EEXIST);
    if (!file_) {
        return false;
    }
    partial_path_.swap(partial);
    if (replaces) {
        fchmod(file_.get(), facts.st_mode & 0777); // undoes the umask, where the file system can
    }
    return true;
}

bool WholeFile::append(std::string_view bytes) noexcept {
    size_ += bytes.size();
    return may_write_file_of(size_) && file_.write(bytes);
}

bool WholeFile::finish() noexcept {
    if (fdatasync(file_.get()) != 0 || std::rename(partial_path_.c_str(), path_.c_str()) != 0) {
        return false;
    }
    partial_path_.clear();
    return true;
}

} // namespace gpumem
