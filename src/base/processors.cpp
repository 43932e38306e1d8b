#include "base/processors.h"

#include <algorithm>
#include <fstream>
#include <sched.h>
#include <sstream>
#include <unistd.h>

namespace gpumem {
namespace {

/// Version 2 has "QUOTA PERIOD" in one file, and version 1 a file for each. No quota is "max" or
/// -1.
std::optional<uint32_t> quota_in(const std::string &folder) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
        std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
        std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    }
    if (quota <= 0 || period <= 0) {
        return std::nullopt;
    }
    return static_cast<uint32_t>(std::clamp<int64_t>(quota / period, 1, INT32_MAX));
}

} // namespace

std::optional<uint32_t> processor_quota(const std::string &root) {
    std::optional<uint32_t> tightest;
    std::ifstream groups(root + "/proc/self/cgroup");
    for (std::string line; std::getline(groups, line);) {
        std::istringstream fields(line); // ID:CONTROLLERS:PATH
        std::string controllers;
        std::string path;
        std::getline(std::getline(std::getline(fields, controllers, ':'), controllers, ':'), path);
        if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
            continue;
        }
        const std::string mount = root + "/sys/fs/cgroup" + (controllers.empty() ? "" : "/cpu");
        // Inside a container, the mount's root is often the group itself.
        for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
            path.resize(end);
            if (const std::optional<uint32_t> quota = quota_in(mount + path)) {
                tightest = std::min(*quota, tightest.value_or(*quota));
            }
        }
    }
    return tightest;
}

uint32_t usable_processors() {
    cpu_set_t allowed;
    const long count = sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0
                           ? CPU_COUNT(&allowed)
                           : sysconf(_SC_NPROCESSORS_ONLN);
    return std::min(static_cast<uint32_t>(std::max(count, 1L)),
                    processor_quota("").value_or(UINT32_MAX));
}

void adopt_process_affinity() noexcept {
    cpu_set_t allowed;
    if (sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0) {
        sched_setaffinity(0, sizeof allowed, &allowed);
    }
}

} // namespace gpumem
