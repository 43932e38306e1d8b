#include "harness.h"

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <random>
#include <sstream>
#include <stdexcept>

namespace bench {
namespace {

void print_time(double seconds) {
    if (seconds < 1e-6) {
        std::printf(" %10.1f ns", seconds * 1e9);
    } else if (seconds < 1e-3) {
        std::printf(" %10.2f us", seconds * 1e6);
    } else {
        std::printf(" %10.2f ms", seconds * 1e3);
    }
}

std::string to_json(double value) {
    std::ostringstream text;
    text.precision(15); // counts of bytes stay exact
    text << value;
    return text.str();
}

} // namespace

double median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Times interleave(size_t least_pairs, double seconds, const Round &ours, const Round &baseline) {
    constexpr size_t most_pairs = 500;
    static std::mt19937 coin(1);
    std::vector<double> our_times;
    std::vector<double> baseline_times;
    double spent = 0;
    while (our_times.size() < least_pairs || (spent < seconds && our_times.size() < most_pairs)) {
        spent += seconds_of([&] {
            if (coin() % 2 == 0) {
                our_times.push_back(ours());
                baseline_times.push_back(baseline());
            } else {
                baseline_times.push_back(baseline());
                our_times.push_back(ours());
            }
        });
    }
    return {median(our_times), median(baseline_times)};
}

bool Harness::wants(const std::string &name) const {
    return prefixes_.empty() ||
           std::any_of(prefixes_.begin(), prefixes_.end(),
                       [&](const std::string &prefix) { return name.starts_with(prefix); });
}

Times Harness::compare(const std::string &name, int rounds, const Round &ours,
                       const Round &baseline) {
    ours();
    baseline();
    std::vector<double> our_times;
    std::vector<double> baseline_times;
    for (int round = 0; round < rounds; ++round) {
        our_times.push_back(ours());
        baseline_times.push_back(baseline());
    }
    const Times times{median(our_times), median(baseline_times)};
    report(name, times.ours, times.baseline);
    return times;
}

void Harness::report(const std::string &name, double ours, double baseline) {
    if (results_.empty()) {
        std::printf("%-24s %13s %13s %10s\n", "result", "gpumem", "baseline", "speed-up");
    }
    results_.push_back({name, ours, baseline, {}});
    std::printf("%-24s", name.c_str());
    print_time(ours);
    print_time(baseline);
    std::printf(" %9.3fx\n", baseline / ours);
    for (const Extra &extra : early_extras_[name]) {
        add(extra);
    }
    static_cast<void>(std::fflush(stdout));
}

void Harness::add(const Extra &extra) {
    results_.back().extras.emplace_back(extra.name, to_json(extra.value));
    std::printf("    %s: %.4g\n", extra.name.c_str(), extra.value);
}

void Harness::add_word(const std::string &name, const std::string &word) {
    results_.back().extras.emplace_back(name, '"' + word + '"');
    std::printf("    %s: %s\n", name.c_str(), word.c_str());
}

void Harness::add_series(const std::string &name, const std::vector<double> &values) {
    std::string list;
    for (const double value : values) {
        list += list.empty() ? "" : ", ";
        list += to_json(value);
    }
    results_.back().extras.emplace_back(name, '[' + list + ']');
}

void Harness::add_later(const std::string &name, const Extra &extra) {
    early_extras_[name].push_back(extra);
}

void Harness::skip(const std::string &name, const std::string &why) {
    std::printf("%-24s skipped: %s\n", name.c_str(), why.c_str());
}

void Harness::write_json(const std::string &path, const std::string &gpu) const {
    std::ofstream file(path);
    file << R"({"gpu": ")" << gpu << R"(", "results": {)";
    const char *separator = "\n";
    for (const Result &result : results_) {
        file << separator << "  \"" << result.name << R"(": {"ours": )" << to_json(result.ours)
             << R"(, "baseline": )" << to_json(result.baseline);
        for (const auto &[name, value] : result.extras) {
            file << ", \"" << name << "\": " << value;
        }
        file << "}";
        separator = ",\n";
    }
    file << "\n}}\n";
    if (!file.flush()) {
        throw std::runtime_error("cannot write " + path);
    }
}

} // namespace bench
