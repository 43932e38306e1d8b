#include "support/threads.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

namespace gpumem::testing {

std::vector<int> threads_named(const std::string &name) {
    std::vector<int> threads;
    for (const auto &task : std::filesystem::directory_iterator("/proc/self/task")) {
        std::string found;
        if (std::getline(std::ifstream(task.path() / "comm"), found) && found == name) {
            threads.push_back(std::stoi(task.path().filename()));
        }
    }
    return threads;
}

std::string activity_of(int thread) {
    std::ifstream status("/proc/self/task/" + std::to_string(thread) + "/status");
    std::string activity;
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with("State:") || line.find("ctxt_switches") != std::string::npos) {
            activity += line;
        }
    }
    return activity;
}

bool counts_context_switches() {
    const std::string before = activity_of(gettid());
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    return activity_of(gettid()) != before;
}

bool fall_asleep(const std::vector<int> &threads) {
    const auto look = [&] {
        std::vector<std::string> activities(threads.size());
        std::transform(threads.begin(), threads.end(), activities.begin(), activity_of);
        return activities;
    };
    const auto is_blocked = [](const std::string &activity) {
        return activity.find("sleeping") != std::string::npos;
    };
    return eventually([&] {
        const std::vector<std::string> before = look();
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        return std::all_of(before.begin(), before.end(), is_blocked) && look() == before;
    });
}

bool eventually(const std::function<bool()> &holds) {
    const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    while (!holds()) {
        if (std::chrono::steady_clock::now() > limit) {
            return false;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return true;
}

} // namespace gpumem::testing
