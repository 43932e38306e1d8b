// What the simulator offers: gpumem_sim_options_t, with the environment and defaults filled in.
#pragma once

#include "gpumem_sim.h"

#include <cstdint>
#include <string>

namespace gpumem::sim {

constexpr int max_devices = 16;

struct Settings {
    int device_count = 0;
    std::uint64_t device_bytes = 0;
    std::uint64_t seed = 0;
    std::uint64_t address_space_bytes = 0;
};

// A CUresult cannot name the variable, so this prints it before it fails.
[[noreturn]] void refuse_setting(const char *variable, const std::string &problem);

// Fails for a value that is out of range or cannot be read.
Settings resolve_settings(const gpumem_sim_options_t &options);

const Settings &settings();
void apply_settings(const Settings &chosen);

// Applies the environment's settings, unless some are in force already.
void ensure_settings();

} // namespace gpumem::sim
