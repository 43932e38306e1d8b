#include "cli/commands.h"
#include "cli/failure.h"
#include "cli/format.h"
#include "cli/replayer.h"

#include <chrono>
#include <cinttypes>
#include <cstdio>

namespace gpumem::cli {
namespace {

struct ReplayResult {
    uint64_t events = 0;
    double seconds = 0;
    gpumem_pool_stats_t stats{};
};

gpumem_context_options_t context_options_for(const Arguments &arguments) {
    gpumem_context_options_t options{};
    options.struct_size = sizeof options;
    options.device = arguments.device;
    if (arguments.limit) {
        gpumem_device_info_t device{};
        device.struct_size = sizeof device;
        check(gpumem_device_get_info(arguments.device, &device));
        options.flags = GPUMEM_CONTEXT_LIMIT_IS_SET;
        options.limit_bytes = parse_limit(*arguments.limit, device.total_bytes);
    }
    return options;
}

// Events are read in batches so that the clock can leave the reading out.
std::vector<trace::Event> read_batch(trace::Reader &reader) {
    constexpr size_t batch_size = 1024;
    std::vector<trace::Event> batch;
    batch.reserve(batch_size);
    while (batch.size() < batch_size) {
        const std::optional<trace::Event> event = reader.next();
        if (!event) {
            break;
        }
        batch.push_back(*event);
    }
    return batch;
}

double seconds_since(std::chrono::steady_clock::time_point start) {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

ReplayResult replay(const Arguments &arguments) {
    trace::Reader reader(arguments.trace);
    // Read first, so that a file that is no trace is reported without starting the driver.
    std::vector<trace::Event> batch = read_batch(reader);
    Replayer replayer(reader, context_options_for(arguments), arguments.verify);

    ReplayResult result;
    for (; !batch.empty(); batch = read_batch(reader)) {
        const auto start = std::chrono::steady_clock::now();
        for (const trace::Event &event : batch) {
            replayer.apply(event);
        }
        result.seconds += seconds_since(start);
        result.events += batch.size();
    }
    warn(reader.warning());
    const auto start = std::chrono::steady_clock::now();
    replayer.finish();
    result.seconds += seconds_since(start);
    result.stats = replayer.stats();
    replayer.close();
    return result;
}

void print_result_text(const ReplayResult &result, bool verified) {
    const gpumem_pool_stats_t &stats = result.stats;
    std::printf("events         %" PRIu64 " in %.3f s\n", result.events, result.seconds);
    std::printf("peak live      %s\n", format_size(stats.peak_live_bytes).c_str());
    std::printf("peak reserved  %s", format_size(stats.peak_reserved_bytes).c_str());
    if (stats.peak_live_bytes != 0) {
        std::printf(" (%.3f times live)", static_cast<double>(stats.peak_reserved_bytes) /
                                              static_cast<double>(stats.peak_live_bytes));
    }
    std::printf("\nleft live      %s in %" PRIu64 " block%s\n",
                format_size(stats.live_bytes).c_str(), stats.live_blocks,
                stats.live_blocks == 1 ? "" : "s");
    if (verified) {
        std::puts("verified       every mark is intact");
    }
}

void print_result_json(const ReplayResult &result, bool verified) {
    const auto print_count = [](const char *name, uint64_t count) {
        std::printf("\"%s\": %" PRIu64 ", ", name, count);
    };
    std::putchar('{');
    print_count("events", result.events);
    print_count("peak_live_bytes", result.stats.peak_live_bytes);
    print_count("peak_reserved_bytes", result.stats.peak_reserved_bytes);
    print_count("final_live_bytes", result.stats.live_bytes);
    print_count("final_live_blocks", result.stats.live_blocks);
    std::printf("\"verified\": %s, \"seconds\": %.6f}\n", verified ? "true" : "false",
                result.seconds);
}

} // namespace

void run_replay(const Arguments &arguments) {
    const ReplayResult result = replay(arguments);
    if (result.events == 0) { // valid, but more often a failed command earlier in a pipeline
        warn("the trace has no events");
    }
    if (arguments.format == Format::json) {
        print_result_json(result, arguments.verify);
    } else {
        print_result_text(result, arguments.verify);
    }
}

} // namespace gpumem::cli
