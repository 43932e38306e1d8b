#include "sim/settings.h"

#include "base/setting_text.h"
#include "sim/state.h"

#include <cstdio>

namespace gpumem::sim {
namespace {

constexpr std::uint64_t default_device_bytes = 80 * gibibyte;
constexpr std::uint64_t max_device_bytes = std::uint64_t{1} << 46;

// A word for off is 0, and one for on is 1.
std::uint64_t choose_count(std::uint64_t option, const char *variable, std::uint64_t fallback,
                           std::uint64_t most) {
    require(option <= most);
    const std::optional<std::string> text = option == 0 ? read_setting(variable) : std::nullopt;
    if (!text) {
        return option != 0 ? option : fallback;
    }
    if (means_on(*text) || means_off(*text)) {
        return means_on(*text) ? 1 : 0;
    }
    const std::optional<std::uint64_t> count = read_count(*text, most);
    if (!count) {
        refuse_setting(variable,
                       '"' + *text + "\" is not a whole number from 0 to " + std::to_string(most));
    }
    return *count;
}

std::uint64_t choose_bytes(std::uint64_t option, const char *variable) {
    require(option <= max_device_bytes);
    const std::optional<std::string> text = option == 0 ? read_setting(variable) : std::nullopt;
    if (!text) {
        return option != 0 ? option : default_device_bytes;
    }
    const SizeReading size = read_size(*text, default_device_bytes);
    if (!size.problem.empty()) {
        refuse_setting(variable, size.problem);
    }
    if (size.bytes > max_device_bytes) {
        refuse_setting(variable, '"' + *text + "\" is more than 64 TiB");
    }
    return size.bytes;
}

Settings current;
bool applied = false;

} // namespace

void refuse_setting(const char *variable, const std::string &problem) {
    std::fprintf(stderr, "gpumem simulator: %s: %s\n", variable, problem.c_str());
    throw Failure{CUDA_ERROR_INVALID_VALUE};
}

Settings resolve_settings(const gpumem_sim_options_t &options) {
    return {
        static_cast<int>(choose_count(options.device_count, "GPUMEM_SIM_DEVICES", 1, max_devices)),
        choose_bytes(options.device_bytes, "GPUMEM_SIM_BYTES"),
        choose_count(options.seed, "GPUMEM_SIM_SEED", 0, UINT64_MAX),
        options.address_space_bytes != 0 ? options.address_space_bytes : UINT64_MAX,
    };
}

const Settings &settings() {
    return current;
}

void apply_settings(const Settings &chosen) {
    current = chosen;
    applied = true;
}

void ensure_settings() {
    if (!applied) {
        apply_settings(resolve_settings({}));
    }
}

} // namespace gpumem::sim
