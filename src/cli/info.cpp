#include "cli/commands.h"
#include "cli/escape.h"
#include "cli/failure.h"
#include "cli/format.h"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace gpumem::cli {
namespace {

struct DeviceFacts : gpumem_device_info_t {
    const char *compute_mode = "";
    std::optional<uint64_t> free_bytes; // unknown if the device takes no context
    std::string rescue_problem;         // empty if a rescue is available
};

struct Machine {
    gpumem_driver_info_t driver{};
    std::vector<DeviceFacts> devices;
};

const char *query_compute_mode(int32_t ordinal) {
    constexpr int32_t compute_mode_attribute = 20;
    int32_t mode = 0;
    check(gpumem_device_get_attribute(ordinal, compute_mode_attribute, &mode));
    switch (mode) {
    case 0:
        return "default";
    case 2:
        return "prohibited";
    case 3:
        return "exclusive process";
    default:
        return "unknown";
    }
}

// A device that is full, or another process's alone, takes no context. It is still listed.
void query_with_context(int32_t ordinal, DeviceFacts &device) {
    gpumem_context_options_t options{};
    options.struct_size = sizeof options;
    options.device = ordinal;
    gpumem_context_t context = nullptr;
    if (gpumem_context_create(&options, &context) != GPUMEM_SUCCESS) {
        device.rescue_problem =
            std::string("no context can be made: ") + gpumem_last_error_message();
        return;
    }
    uint64_t free_bytes = 0;
    uint64_t total_bytes = 0;
    if (gpumem_context_get_device_memory(context, &free_bytes, &total_bytes) == GPUMEM_SUCCESS) {
        device.free_bytes = free_bytes;
    }
    if (gpumem_context_check_rescue(context) != GPUMEM_SUCCESS) {
        device.rescue_problem = gpumem_last_error_message();
    }
    check(gpumem_context_free(context));
}

Machine query_machine() {
    Machine machine;
    machine.driver.struct_size = sizeof machine.driver;
    check(gpumem_driver_get_info(&machine.driver));
    int32_t count = 0;
    check(gpumem_device_get_count(&count));
    for (int32_t ordinal = 0; ordinal < count; ++ordinal) {
        DeviceFacts &device = machine.devices.emplace_back();
        device.struct_size = sizeof(gpumem_device_info_t);
        check(gpumem_device_get_info(ordinal, &device));
        device.compute_mode = query_compute_mode(ordinal);
        query_with_context(ordinal, device);
    }
    return machine;
}

std::string format_cuda_version(int32_t version) {
    return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

// As nvidia-smi prints it and CUDA_VISIBLE_DEVICES takes it.
std::string format_uuid(const gpumem_device_info_t &device) {
    std::string text = "GPU";
    for (size_t index = 0; index < sizeof device.uuid; ++index) {
        if (index == 0 || index == 4 || index == 6 || index == 8 || index == 10) {
            text += '-';
        }
        text += format_hex(device.uuid[index]);
    }
    return text;
}

void print_machine_text(const Machine &machine) {
    std::printf("gpumem %s\n", gpumem_version_string());
    std::printf("driver: %s, CUDA %s\n", machine.driver.path,
                format_cuda_version(machine.driver.version).c_str());
    if (machine.devices.empty()) {
        std::puts("no devices");
    }
    for (size_t ordinal = 0; ordinal < machine.devices.size(); ++ordinal) {
        const DeviceFacts &device = machine.devices[ordinal];
        std::printf("device %zu: %s\n", ordinal, device.name);
        std::printf("  memory              %s\n", format_size(device.total_bytes).c_str());
        std::printf("  free memory         %s\n",
                    device.free_bytes ? format_size(*device.free_bytes).c_str() : "unknown");
        std::printf("  compute mode        %s\n", device.compute_mode);
        std::printf("  compute capability  %d.%d\n", device.compute_major, device.compute_minor);
        std::printf("  multiprocessors     %d\n", device.multiprocessors);
        std::printf("  uuid                %s\n", format_uuid(device).c_str());
        std::printf("  rescue              %s%s\n",
                    device.rescue_problem.empty() ? "available" : "unavailable: ",
                    escape_text(device.rescue_problem).c_str());
    }
}

void print_machine_json(const Machine &machine) {
    std::printf(R"({"version": "%s", "driver": {"path": %s, "cuda_version": "%s"}, "devices": [)",
                gpumem_version_string(), format_json_string(machine.driver.path).c_str(),
                format_cuda_version(machine.driver.version).c_str());
    for (size_t ordinal = 0; ordinal < machine.devices.size(); ++ordinal) {
        const DeviceFacts &device = machine.devices[ordinal];
        std::printf(R"(%s{"ordinal": %zu, "name": %s, )", ordinal == 0 ? "" : ", ", ordinal,
                    format_json_string(device.name).c_str());
        std::printf(R"("total_bytes": %)" PRIu64 ", ", device.total_bytes);
        std::printf(R"("free_bytes": %s, "compute_mode": "%s", )",
                    device.free_bytes ? std::to_string(*device.free_bytes).c_str() : "null",
                    device.compute_mode);
        const bool can_rescue = device.rescue_problem.empty();
        std::printf(R"("rescue": {"available": %s, "reason": %s}, )", can_rescue ? "true" : "false",
                    can_rescue ? "null" : format_json_string(device.rescue_problem).c_str());
        std::printf(R"("compute_capability": "%d.%d", "multiprocessors": %d, "uuid": "%s"})",
                    device.compute_major, device.compute_minor, device.multiprocessors,
                    format_uuid(device).c_str());
    }
    std::puts("]}");
}

} // namespace

void run_info(const Arguments &arguments) {
    // These are meant for programs. Here they would overwrite a trace, and hide free memory.
    unsetenv("GPUMEM_TRACE");
    unsetenv("GPUMEM_RESCUE_HEADROOM");
    const Machine machine = query_machine();
    if (arguments.format == Format::json) {
        print_machine_json(machine);
    } else {
        print_machine_text(machine);
    }
}

} // namespace gpumem::cli
