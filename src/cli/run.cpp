// `gpumem run`: the keeper of a command's states, which starts the command again when it dies. What
// reaches its Python processes is one entry on PYTHONPATH.
#include "cli/commands.h"
#include "cli/failure.h"
#include "cli/keeper.h"
#include "cli/save.h"
#include "cli/supervisor.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

namespace gpumem::cli {
namespace {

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

Ending run_until_done(const Arguments &arguments, Supervisor &supervisor) {
    for (uint64_t restarts = 0;; ++restarts) {
        const Ending ending = supervisor.run(arguments.program, restarts);
        if (ending.is_success() || ending.is_interrupt() || restarts == arguments.restarts) {
            return ending;
        }
        if (supervisor.take_request_to_stop()) {
            return ending;
        }
        supervisor.end_leftovers();
        if (supervisor.take_request_to_stop()) {
            return ending;
        }
        std::fprintf(stderr, "gpumem: the command %s; restart %s of %s\n",
                     ending.describe().c_str(), std::to_string(restarts + 1).c_str(),
                     std::to_string(arguments.restarts).c_str());
    }
}

Ending run_with_keeper(const Arguments &arguments) {
    Supervisor supervisor;
    const Keeper keeper;
    set_variable("GPUMEM_KEEPER", keeper.address());
    const auto save = [&] {
        if (!arguments.save_folder.empty()) {
            supervisor.take_request_to_stop(); // The one that ended the command is not about this.
            supervisor.end_leftovers();
            save_states(arguments.save_folder, [&] { return supervisor.take_request_to_stop(); });
        }
    };
    Ending ending;
    try {
        ending = run_until_done(arguments, supervisor);
    } catch (const StartError &) { // It may have run before.
        save();
        throw;
    }
    if (!ending.is_success()) {
        save();
    }
    return ending;
}

} // namespace

void run_program(const Arguments &arguments) {
    set_python_path(arguments.frameworks);
    if (!arguments.save_folder.empty()) {
        prepare_save_folder(arguments.save_folder);
    }
    run_with_keeper(arguments).imitate();
}

} // namespace gpumem::cli
