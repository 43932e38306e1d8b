#include "cli/output_file.h"

#include "base/whole_file.h"
#include "cli/failure.h"

#include <cstdio>
#include <filesystem>

#include <fcntl.h>

namespace gpumem::cli {

OutputFile::OutputFile(std::string path)
    : path_(std::move(path)), is_replaced_(path_ != "-" && WholeFile::can_replace(path_)) {
    if (is_replaced_) {
        WholeFile trial;
        check_written(trial.begin(path_));
    } else if (path_ != "-" && std::filesystem::is_directory(path_)) {
        throw RunError("cannot write " + path_ + ": Is a directory");
    }
}

bool OutputFile::would_replace(const std::string &path) const {
    std::error_code absent;
    return is_replaced_ &&
           std::filesystem::equivalent(path_, path == "-" ? "/dev/stdin" : path, absent);
}

void OutputFile::write(std::string_view content) const {
    if (is_replaced_) {
        WholeFile file;
        check_written(file.begin(path_) && file.append(content) && file.finish());
    } else if (path_ == "-") {
        std::fwrite(content.data(), 1, content.size(), stdout); // checked as the tool ends
    } else {
        const Descriptor file(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
        check_written(file && file.write(content));
    }
}

void OutputFile::check_written(bool is_written) const {
    if (!is_written) {
        const std::string cause = system_error_text();
        throw RunError("cannot write " + path_ + ": " + cause);
    }
}

} // namespace gpumem::cli
