#include "sim/settings.h"

#include "sim/state.h"

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string_view>

namespace gpumem::sim {
namespace {

constexpr std::uint64_t max_device_bytes = std::uint64_t{1} << 46;

std::optional<std::uint64_t> parse(std::string_view text, std::uint64_t most) {
    std::uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc{}) {
        return std::nullopt;
    }
    std::uint64_t scale = 1;
    for (const std::string_view unit : {"", "KiB", "MiB", "GiB", "TiB"}) {
        if (text.substr(end - text.data()) == unit && number <= most / scale) {
            return number * scale;
        }
        scale *= 1024;
    }
    return std::nullopt;
}

std::uint64_t choose(std::uint64_t option, const char *variable, std::uint64_t fallback,
                     std::uint64_t most) {
    if (option != 0) {
        require(option <= most);
        return option;
    }
    const char *text = std::getenv(variable);
    if (text == nullptr || *text == '\0') {
        return fallback;
    }
    const std::optional<std::uint64_t> value = parse(text, most);
    if (!value) {
        // A CUresult cannot name the variable.
        std::fprintf(stderr, "gpumem simulator: %s=%s is not a whole number from 0 to %ju\n",
                     variable, text, std::uintmax_t{most});
        throw Failure{CUDA_ERROR_INVALID_VALUE};
    }
    return *value;
}

Settings current;
bool applied = false;

} // namespace

Settings resolve_settings(const gpumem_sim_options_t &options) {
    return {
        static_cast<int>(choose(options.device_count, "GPUMEM_SIM_DEVICES", 1, max_devices)),
        choose(options.device_bytes, "GPUMEM_SIM_BYTES", 80 * gibibyte, max_device_bytes),
        choose(options.seed, "GPUMEM_SIM_SEED", 0, UINT64_MAX),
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
