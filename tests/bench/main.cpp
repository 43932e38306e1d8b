// Runs the benchmarks on device 0.
#include "benchmarks.h"
#include "gpu.h"

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

namespace {

constexpr const char *usage =
    "usage: gpumem_bench [--json FILE] [--traces FOLDER] [--peer PLUGIN]... [NAME_PREFIX...]\n"
    "./dev bench --peers builds and passes the plug-ins for PyTorch and RMM";

struct Options {
    std::string json;
    std::string traces = GPUMEM_BENCH_TRACES;
    std::vector<std::string> peers;
    std::vector<std::string> prefixes;
};

Options parse(const std::vector<std::string> &words) {
    Options options;
    for (size_t index = 0; index < words.size(); ++index) {
        const std::string &word = words[index];
        if ((word == "--json" || word == "--traces") && index + 1 < words.size()) {
            (word == "--json" ? options.json : options.traces) = words[++index];
        } else if (word == "--peer" && index + 1 < words.size()) {
            options.peers.push_back(words[++index]);
        } else if (word.starts_with('-')) {
            throw std::runtime_error(usage);
        } else {
            options.prefixes.push_back(word);
        }
    }
    return options;
}

void run(const Options &options) {
    bench::Harness harness(options.prefixes);
    for (const std::string &path : options.peers) {
        bench::measure_peer(harness, path, [&](const bench::Peer &peer) {
            const bench::Context context = bench::make_context();
            bench::peer_allocation(harness, peer);
            bench::peer_replays(harness, peer, options.traces);
        });
    }

    gpumem_device_info_t device{};
    device.struct_size = sizeof device;
    bench::check(gpumem_device_get_info(0, &device));
    std::printf("%s\n", device.name);

    bench::rescues(harness); // first, while this process has no context to share the device with

    // Held throughout, so that the primary context is made once.
    const bench::Context context = bench::make_context();
    bench::allocation(harness);
    bench::pool_policy(harness);
    bench::launches(harness);
    bench::copies(harness);
    bench::pipelines(harness);
    bench::regions(harness);
    bench::shares(harness);
    bench::replays(harness, options.traces);
    bench::heaps(harness); // last, as the built-in malloc never gives its heap back
    if (!options.json.empty()) {
        harness.write_json(options.json, device.name);
    }
}

} // namespace

int main(int argc, char **argv) {
    try {
        const std::vector<std::string> words(argv + 1, argv + argc);
        if (words.size() == 2 && words[0] == bench::part_option) {
            bench::run_part(words[1]);
        } else {
            run(parse(words));
        }
        return EXIT_SUCCESS;
    } catch (const std::exception &error) {
        static_cast<void>(std::fprintf(stderr, "gpumem_bench: %s\n", error.what()));
        return EXIT_FAILURE;
    }
}
