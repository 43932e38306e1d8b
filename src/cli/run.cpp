// `gpumem run`. The program replaces this process, so signals, the terminal and the exit status are
// its own. What reaches its Python processes is one entry on PYTHONPATH.
#include "cli/commands.h"
#include "cli/failure.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

namespace gpumem::cli {
namespace {

constexpr int exit_cannot_start = 126;
constexpr int exit_not_found = 127;

// `value` may be empty, to remove the variable.
void set_variable(const char *name, const std::string &value) {
    if ((value.empty() ? unsetenv(name) : setenv(name, value.c_str(), 1)) != 0) {
        throw RunError(std::string("cannot set ") + name + ": " + std::strerror(errno));
    }
}

// Finds the Python package. The one in a checkout must also be told where its libraries are.
std::filesystem::path prepare_package() {
    const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    const auto build = folder.parent_path().parent_path();
    std::error_code ignored;
    if (!exists(build / "bindings/python/libgpumem_dlpack.so", ignored)) {
        return folder / GPUMEM_INSTALLED_PACKAGE;
    }
    set_variable("GPUMEM_BUILD_DIR", build);
    return folder / GPUMEM_PACKAGE_IN_CHECKOUT;
}

// The folder of the sitecustomize.py that installs the plug-ins.
std::string prepare_startup_folder() {
    const auto folder = (prepare_package() / "_startup").lexically_normal();
    std::error_code ignored;
    if (!exists(folder / "sitecustomize.py", ignored)) {
        throw RunError(folder.string() + "/sitecustomize.py is missing: install gpumem again");
    }
    if (folder.string().find(':') != std::string::npos) {
        throw RunError(folder.string() + " cannot be on PYTHONPATH, as it has a ':' in it");
    }
    return folder;
}

// PYTHONPATH's entries, without that of an outer `gpumem run`. An empty one is the current folder.
std::vector<std::string> inherited_entries() {
    std::vector<std::string> entries;
    const char *value = std::getenv("PYTHONPATH");
    const std::string text = value != nullptr ? value : "";
    for (size_t start = 0; !text.empty() && start <= text.size();) {
        const size_t end = std::min(text.find(':', start), text.size());
        if (const auto entry = text.substr(start, end - start);
            !entry.ends_with("/gpumem/_startup")) {
            entries.push_back(entry);
        }
        start = end + 1;
    }
    return entries;
}

void set_python_path(bool frameworks) {
    std::vector<std::string> entries = inherited_entries();
    if (frameworks) {
        entries.insert(entries.begin(), prepare_startup_folder());
    }
    std::string joined;
    for (const std::string &entry : entries) {
        joined += (&entry == entries.data() ? "" : ":") + entry;
    }
    set_variable("PYTHONPATH", joined);
}

} // namespace

void run_program(const Arguments &arguments) {
    set_python_path(arguments.frameworks);
    std::vector<char *> words = arguments.program;
    words.push_back(nullptr);
    execvp(words.front(), words.data());
    const int error = errno;
    throw StartError(std::string("cannot run '") + words.front() + "': " + std::strerror(error),
                     error == ENOENT ? exit_not_found : exit_cannot_start);
}

} // namespace gpumem::cli
