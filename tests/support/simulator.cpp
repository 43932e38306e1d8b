#include "support/simulator.h"

#include "support/raw_driver.h"

#include <cstdlib>

namespace gpumem::testing {

bool on_simulator() {
    const char *driver = std::getenv("GPUMEM_DRIVER");
    return driver != nullptr && (std::string(driver) == "sim" || mentions(driver, "gpumem_sim"));
}

gpumem_sim_counts_t Simulator::counts(int device) const {
    gpumem_sim_counts_t result{};
    result.struct_size = sizeof result;
    expect(get_counts(device, &result) == 0, "the simulator gave no counts", OnFailure::stop);
    return result;
}

std::string Simulator::live_resources() const {
    std::string list;
    const auto add = [&](std::uint64_t count, const char *what) {
        if (count != 0) {
            list += (list.empty() ? "" : ", ") + std::to_string(count) + " " + what;
        }
    };
    const gpumem_sim_counts_t live = counts();
    add(live.contexts, "contexts");
    add(live.streams, "streams");
    add(live.events, "events");
    add(live.modules, "modules");
    add(live.allocations, "allocations");
    add(live.pages, "pages");
    add(live.mappings, "mappings");
    add(live.reservations, "reservations");
    add(live.device_bytes, "device bytes");
    add(live.pinned_bytes, "pinned bytes");
    return list;
}

const Simulator &simulator() {
#define FIND(name) reinterpret_cast<decltype(&(name))>(driver_symbol(#name))
    static const Simulator controls{FIND(gpumem_sim_reset), FIND(gpumem_sim_inject_fault),
                                    FIND(gpumem_sim_fail_call), FIND(gpumem_sim_call_count),
                                    FIND(gpumem_sim_get_counts)};
#undef FIND
    return controls;
}

} // namespace gpumem::testing
