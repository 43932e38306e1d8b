// Times gpumem beside a baseline in the same run, and keeps the results.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace bench {

/// Does one round of work, and returns the seconds that each operation took.
using Round = std::function<double()>;

template <typename Work>
double seconds_of(Work &&work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values);

/// The median seconds of each side.
struct Times {
    double ours;
    double baseline;
};

/// Runs the two in pairs: at least `least_pairs`, and then up to 500 until `seconds` have passed.
/// Each pair's order is drawn, so that neither side keeps in step with page boundaries or the like.
Times interleave(size_t least_pairs, double seconds, const Round &ours, const Round &baseline);

/// A further figure that belongs to a result.
struct Extra {
    std::string name;
    double value;
};

class Harness {
public:
    /// With no prefixes, everything runs.
    explicit Harness(std::vector<std::string> prefixes) : prefixes_(std::move(prefixes)) {}

    bool wants(const std::string &name) const;

    /// Warms both up, then alternates them, so that drift hits both alike. Keeps the medians.
    Times compare(const std::string &name, int rounds, const Round &ours, const Round &baseline);

    void report(const std::string &name, double ours, double baseline);
    /// Adds to the latest result.
    void add(const Extra &extra);
    void add_word(const std::string &name, const std::string &word);
    /// A series goes into the JSON alone.
    void add_series(const std::string &name, const std::vector<double> &values);
    /// Adds to the result of that name, once it is reported.
    void add_later(const std::string &name, const Extra &extra);
    static void skip(const std::string &name, const std::string &why);

    void write_json(const std::string &path, const std::string &gpu) const;

private:
    struct Result {
        std::string name;
        double ours;
        double baseline;
        std::vector<std::pair<std::string, std::string>> extras; // each name, and its value as JSON
    };

    std::vector<std::string> prefixes_;
    std::vector<Result> results_;
    std::map<std::string, std::vector<Extra>> early_extras_;
};

} // namespace bench
