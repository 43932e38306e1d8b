// The simulated devices: their limits, their counts and their faults.
#pragma once

#include "sim/settings.h"
#include "sim/state.h"

#include <array>
#include <bitset>
#include <map>

namespace gpumem::sim {

// The limits of an H100.
constexpr unsigned max_threads_per_block = 1024;
constexpr std::array<unsigned, 3> max_block_size{1024, 1024, 64};
constexpr std::array<unsigned, 3> max_grid_size{0x7FFFFFFF, 65535, 65535};
constexpr unsigned default_shared_bytes = 48 * kibibyte;
constexpr unsigned max_shared_bytes = 227 * kibibyte;
constexpr unsigned max_blocks_per_multiprocessor = 32;
constexpr unsigned max_blocks_per_cluster = 8;
constexpr int least_priority = 0;
constexpr int greatest_priority = -5;
constexpr std::uint64_t granularity = 2 * mebibyte;

// Attributes from 1 to this one have a value.
constexpr int last_attribute = 147;
// cuda.h names CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED from 12.9 on.
constexpr int host_numa_mapping_attribute = 141;

// Devices are never destroyed: a reference to one is good for ever.
struct Device {
    int ordinal = 0;
    CUresult fault = CUDA_SUCCESS; // the first one
    gpumem_sim_counts_t counts{};
    std::map<int, int> changed_attributes;
    std::bitset<max_devices> cut_paths; // the devices that it has no peer path to

    int attribute(int which) const;
};

// Fails unless the device is on offer.
Device &device_at(int ordinal);

// With those that are not on offer at present.
std::array<Device, max_devices> &all_devices();

// What belongs to no device.
gpumem_sim_counts_t &host_counts();

// Forgets faults, changed attributes, cut paths and the counts that run from the last reset.
void reset_devices();

} // namespace gpumem::sim
