// Real programs' allocation traces: the time of the second pass, and the memory held.
#include "allocators.h"
#include "benchmarks.h"
#include "trace/reader.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <map>
#include <utility>

namespace bench {
namespace {

using gpumem::trace::Operation;
using gpumem::trace::Trace;

constexpr int repeats = 3;
constexpr double peer_seconds_per_trace = 0.4;

uint64_t peak_live_bytes(const Trace &trace) {
    uint64_t live = 0;
    uint64_t peak = 0;
    for (const auto &event : trace.events) {
        live = event.operation == Operation::free ? live - event.bytes : live + event.bytes;
        peak = std::max(peak, live);
    }
    return peak;
}

/// A trace that allocates nothing counts as one byte, since JSON cannot hold a NaN.
double over_live(uint64_t bytes, const Trace &trace) {
    return static_cast<double>(bytes) /
           static_cast<double>(std::max<uint64_t>(peak_live_bytes(trace), 1));
}

/// `after_allocation` is for passes that are not timed.
template <typename Allocator, typename Observer>
double pass(const Allocator &allocator, const Trace &trace, Observer &&after_allocation) {
    std::vector<typename Allocator::Block> blocks(trace.slot_count);
    const auto free = [&](auto &block) {
        if (block != typename Allocator::Block()) {
            allocator.free(std::exchange(block, {}));
        }
    };
    const auto play = [&] {
        for (const auto &event : trace.events) {
            if (event.operation == Operation::free) {
                free(blocks[event.slot]);
            } else if (event.bytes != 0) {
                blocks[event.slot] = allocator.allocate(event.bytes);
                after_allocation();
            }
        }
        allocator.finish();
    };
    const auto free_the_rest = [&] {
        std::for_each(blocks.begin(), blocks.end(), free);
        allocator.finish();
    };
    try {
        const double seconds = seconds_of(play);
        free_the_rest();
        return seconds;
    } catch (const OutOfDeviceMemory &) {
        free_the_rest(); // or they would keep their pool, while later results are measured
        throw;
    }
}

struct Passes {
    std::vector<double> first;
    std::vector<double> second;

    template <typename Allocator>
    void measure(const Allocator &allocator, const Trace &trace) {
        first.push_back(pass(allocator, trace, [] {}));
        second.push_back(pass(allocator, trace, [] {}));
    }
};

gpumem_pool_stats_t stats_of(const Context &context) {
    gpumem_pool_stats_t stats{};
    stats.struct_size = sizeof stats;
    check(gpumem_context_get_stats(context.get(), GPUMEM_MEMORY_DEVICE, &stats));
    return stats;
}

/// The most that the device's free memory falls during a pass, by cuMemGetInfo.
uint64_t peak_taken_from_device(const Trace &trace) {
    const Context context = make_context();
    const BufferAllocator allocator(context);
    const auto free_bytes = [&] {
        uint64_t free = 0;
        uint64_t total = 0;
        check(gpumem_context_get_device_memory(context.get(), &free, &total));
        return free;
    };
    const uint64_t before = free_bytes();
    uint64_t least = before;
    uint64_t reserved = 0;
    pass(allocator, trace, [&] {
        if (const uint64_t now = stats_of(context).reserved_bytes; now != reserved) {
            reserved = now;
            least = std::min(least, free_bytes());
        }
    });
    return before - std::min(least, free_bytes());
}

/// Whether a new pool gets through the trace under a limit of `factor` times its peak live bytes.
bool completes_under(double factor, const Trace &trace) {
    const auto limit = static_cast<uint64_t>(factor * static_cast<double>(peak_live_bytes(trace)));
    const Context context = make_context(limit);
    try {
        pass(BufferAllocator(context), trace, [] {});
        return true;
    } catch (const OutOfDeviceMemory &error) {
        std::printf("    %s\n", error.what());
        return false;
    }
}

void replay(Harness &harness, const std::string &name, const Trace &trace) {
    Passes ours;
    Passes driver;
    gpumem_pool_stats_t stats{};
    cuuint64_t driver_reserved = 0;
    for (int repeat = 0; repeat < repeats; ++repeat) {
        const Context context = make_context();
        ours.measure(BufferAllocator(context), trace);
        stats = stats_of(context);
        const RawPool pool = make_raw_pool();
        driver.measure(DriverAllocator(context), trace);
        check(raw().cuMemPoolGetAttribute(pool.get(), CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH,
                                          &driver_reserved));
    }
    harness.report(name, median(ours.second), median(driver.second));
    harness.add({"first_pass", median(ours.first)});
    harness.add({"baseline_first_pass", median(driver.first)});
    harness.add({"reserved_over_live", over_live(stats.peak_reserved_bytes, trace)});
    harness.add({"device_taken_over_live", over_live(peak_taken_from_device(trace), trace)});
    harness.add({"baseline_reserved_over_live", over_live(driver_reserved, trace)});
    harness.add({"remapped_bytes", static_cast<double>(stats.remapped_bytes)}); // in both passes
    harness.add({"completes_under_1_02", completes_under(1.02, trace) ? 1.0 : 0.0});
    harness.add({"completes_under_1_04", completes_under(1.04, trace) ? 1.0 : 0.0});
}

void peer_replay(const Peer &peer, const std::string &name, const Trace &trace) {
    uint64_t reserved = 0;
    const auto second_pass = [&] {
        Passes passes;
        reserved = with_pool(peer, [&] { passes.measure(PeerAllocator(peer), trace); });
        return passes.second.front();
    };
    peer.send(name, median_within(peer_seconds_per_trace, repeats, second_pass));
    peer.send(name, over_live(reserved, trace), "_reserved_over_live");
}

/// Their paths, by the names of their results.
std::map<std::string, std::string> find_traces(const std::string &trace_folder) {
    std::map<std::string, std::string> paths;
    for (const auto &entry : std::filesystem::directory_iterator(trace_folder)) {
        const std::string file = entry.path().filename();
        if (file.ends_with(".trace") || file.ends_with(".trace.gz")) {
            std::string name = "replay_" + file.substr(0, file.rfind(".trace"));
            std::replace(name.begin(), name.end(), '-', '_');
            paths[name] = entry.path();
        }
    }
    return paths;
}

} // namespace

void replays(Harness &harness, const std::string &trace_folder) {
    const auto paths = find_traces(trace_folder);
    if (paths.empty() && harness.wants("replay_")) {
        Harness::skip("replay_*", "there is no trace in " + trace_folder);
    }
    for (const auto &[name, path] : paths) {
        if (harness.wants(name)) {
            replay(harness, name, gpumem::trace::load(path));
        }
    }
}

void peer_replays(const Harness &harness, const Peer &peer, const std::string &trace_folder) {
    for (const auto &[name, path] : find_traces(trace_folder)) {
        if (harness.wants(name)) {
            peer_replay(peer, name, gpumem::trace::load(path));
        }
    }
}

} // namespace bench
