// The functions of gpumem_sim.h.
#include "gpumem_sim.h"

#include "sim/entry_points.h"
#include "sim/errors.h"
#include "sim/module_image.h"
#include "sim/pages.h"
#include "sim/scheduler.h"
#include "sim/virtual_memory.h"

#include <algorithm>
#include <cstring>

namespace gpumem::sim {
namespace {

template <typename Body>
std::int32_t control(Body body) noexcept {
    if (is_forked_child()) {
        return -1;
    }
    try {
        const std::lock_guard lock(state_lock());
        body();
        return 0;
    } catch (...) {
        return -1;
    }
}

Device &named_device(std::int32_t ordinal) {
    ensure_settings();
    return device_at(ordinal);
}

// Fields past a short struct are zero. Those that this version does not know must be zero.
// A larger size is surely a field that was never set, and following it could crash.
std::size_t checked_struct_size(std::uint32_t size) {
    require(size >= sizeof size && size <= 4096);
    return size;
}

gpumem_sim_options_t read_options(const gpumem_sim_options_t *given) {
    gpumem_sim_options_t options{};
    if (given != nullptr) {
        const std::size_t size = checked_struct_size(given->struct_size);
        const std::size_t known = std::min(size, sizeof options);
        const auto *bytes = reinterpret_cast<const unsigned char *>(given);
        require(std::all_of(bytes + known, bytes + size, [](auto byte) { return byte == 0; }));
        std::memcpy(&options, bytes, known);
    }
    return options;
}

void add_counts(gpumem_sim_counts_t &total, const gpumem_sim_counts_t &part) {
    using Counts = gpumem_sim_counts_t;
    for (const auto field :
         {&Counts::contexts, &Counts::streams, &Counts::events, &Counts::modules,
          &Counts::allocations, &Counts::pages, &Counts::mappings, &Counts::reservations,
          &Counts::device_bytes, &Counts::pinned_bytes, &Counts::queued, &Counts::host_waits,
          &Counts::device_waits, &Counts::contexts_made, &Counts::graphs}) {
        total.*field += part.*field;
    }
}

gpumem_sim_counts_t counts_for(std::int32_t ordinal) {
    if (ordinal != -1) {
        return named_device(ordinal).counts;
    }
    gpumem_sim_counts_t total = host_counts();
    for (const Device &device : all_devices()) {
        add_counts(total, device.counts);
    }
    return total;
}

} // namespace

// With C linkage these are the header's functions, whatever namespace they stand in.
extern "C" {

int32_t gpumem_sim_reset(const gpumem_sim_options_t *options) {
    return control([&] {
        const Settings chosen = resolve_settings(read_options(options));
        reset_contexts();
        reset_virtual_memory();
        reset_devices();
        reset_scheduler();
        reset_entry_points();
        apply_settings(chosen);
        unload_dead_images();
    });
}

int32_t gpumem_sim_inject_fault(int32_t device, int32_t driver_code) {
    return control([&] {
        require(driver_code == 0 || is_sticky(driver_code));
        raise_fault(named_device(device), driver_code != 0 ? static_cast<CUresult>(driver_code)
                                                           : CUDA_ERROR_ILLEGAL_ADDRESS);
    });
}

int32_t gpumem_sim_fail_call(const char *entry_point, uint64_t nth, int32_t driver_code,
                             int32_t repeat) {
    return control([&] {
        require(nth == 0 || (driver_code > CUDA_SUCCESS && driver_code <= CUDA_ERROR_UNKNOWN));
        plan_failure(entry_point, nth, nth != 0 ? static_cast<CUresult>(driver_code) : CUDA_SUCCESS,
                     repeat != 0);
    });
}

int32_t gpumem_sim_hide_symbol(const char *entry_point) {
    return control([&] {
        require(entry_point != nullptr);
        hide_entry_point(entry_point);
    });
}

int32_t gpumem_sim_set_attribute(int32_t device, int32_t attribute, int32_t value) {
    return control([&] {
        require(attribute >= 1 && attribute <= last_attribute);
        named_device(device).changed_attributes[attribute] = value;
    });
}

int32_t gpumem_sim_set_peer_path(int32_t device, int32_t peer, int32_t exists) {
    return control([&] {
        Device &one = named_device(device);
        Device &other = named_device(peer);
        require(device != peer);
        one.cut_paths[peer] = exists == 0;
        other.cut_paths[device] = exists == 0;
    });
}

int32_t gpumem_sim_start_work(int32_t device) {
    return control([&] { release_work(named_device(device)); });
}

uint64_t gpumem_sim_call_count(const char *entry_point) {
    try {
        return call_count(entry_point);
    } catch (const Failure &) {
        return 0;
    }
}

int32_t gpumem_sim_get_counts(int32_t device, gpumem_sim_counts_t *out) {
    return control([&] {
        require(out != nullptr);
        release_unheld_pages();
        gpumem_sim_counts_t counts = counts_for(device);
        counts.struct_size = checked_struct_size(out->struct_size);
        std::memset(out, 0, counts.struct_size);
        std::memcpy(out, &counts, std::min<std::size_t>(counts.struct_size, sizeof counts));
    });
}

} // extern "C"

} // namespace gpumem::sim
