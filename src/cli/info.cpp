#include "cli/commands.h"
#include "cli/failure.h"
#include "cli/format.h"

#include <cinttypes>
#include <cstdio>
#include <vector>

namespace gpumem::cli {
namespace {

struct Machine {
    gpumem_driver_info_t driver{};
    std::vector<gpumem_device_info_t> devices;
};

Machine query_machine() {
    Machine machine;
    machine.driver.struct_size = sizeof machine.driver;
    check(gpumem_driver_get_info(&machine.driver));
    int32_t count = 0;
    check(gpumem_device_get_count(&count));
    for (int32_t ordinal = 0; ordinal < count; ++ordinal) {
        gpumem_device_info_t &device = machine.devices.emplace_back();
        device.struct_size = sizeof device;
        check(gpumem_device_get_info(ordinal, &device));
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
        const gpumem_device_info_t &device = machine.devices[ordinal];
        std::printf("device %zu: %s\n", ordinal, device.name);
        std::printf("  memory              %s\n", format_size(device.total_bytes).c_str());
        std::printf("  compute capability  %d.%d\n", device.compute_major, device.compute_minor);
        std::printf("  multiprocessors     %d\n", device.multiprocessors);
        std::printf("  uuid                %s\n", format_uuid(device).c_str());
    }
}

void print_machine_json(const Machine &machine) {
    std::printf(R"({"version": "%s", "driver": {"path": %s, "cuda_version": "%s"}, "devices": [)",
                gpumem_version_string(), format_json_string(machine.driver.path).c_str(),
                format_cuda_version(machine.driver.version).c_str());
    for (size_t ordinal = 0; ordinal < machine.devices.size(); ++ordinal) {
        const gpumem_device_info_t &device = machine.devices[ordinal];
        std::printf(R"(%s{"ordinal": %zu, "name": %s, )", ordinal == 0 ? "" : ", ", ordinal,
                    format_json_string(device.name).c_str());
        std::printf(R"("total_bytes": %)" PRIu64 ", ", device.total_bytes);
        std::printf(R"("compute_capability": "%d.%d", "multiprocessors": %d, "uuid": "%s"})",
                    device.compute_major, device.compute_minor, device.multiprocessors,
                    format_uuid(device).c_str());
    }
    std::puts("]}");
}

} // namespace

void run_info(const Arguments &arguments) {
    const Machine machine = query_machine();
    if (arguments.json) {
        print_machine_json(machine);
    } else {
        print_machine_text(machine);
    }
}

} // namespace gpumem::cli
