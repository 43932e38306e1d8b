// Random programs over the whole C interface, checked against a sequential model.
// docs/testing.md says how to choose the seeds and the count of operations.
#include "model/program.h"
#include "support/catch.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/simulator.h"

#include <cctype>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace gpumem::testing::model {
namespace {

std::vector<Plan> plans(std::uint64_t usual_last_seed, std::uint64_t usual_operations) {
    const auto setting = [](const char *name, const std::string &usual) {
        const char *text = std::getenv(name);
        return text != nullptr ? text : usual;
    };
    const std::string seeds = setting("GPUMEM_MODEL_SEEDS", "1-" + std::to_string(usual_last_seed));
    const std::uint64_t last = std::stoull(seeds.substr(seeds.find('-') + 1));
    const std::uint64_t operations =
        std::stoull(setting("GPUMEM_MODEL_OPERATIONS", std::to_string(usual_operations)));
    std::vector<Plan> chosen;
    for (std::uint64_t seed = std::stoull(seeds); seed <= last; ++seed) {
        chosen.push_back({seed, operations, on_simulator() ? 40U : 0U});
    }
    REQUIRE(!chosen.empty());
    return chosen;
}

std::set<std::string> functions_in_header() {
    std::set<std::string> names;
    std::string word;
    for (const char letter : read_file(beside_executable("../api/gpumem.h.txt"))) {
        if (std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_') {
            word += letter;
            continue;
        }
        if (letter == '(' && word.starts_with("gpumem_")) {
            names.insert(word);
        }
        word.clear();
    }
    return names;
}

std::map<std::string, std::string> functions_not_drawn() {
    const char *constant = "its answer does not depend on what a program has done";
    const char *for_reports = "it gives no status, and the reports of failures use it";
    const char *foreign_capture = "it is for a capture that other code makes";
    return {
        {"gpumem_version", constant},
        {"gpumem_version_string", constant},
        {"gpumem_status_is_fatal", constant},
        {"gpumem_size_parse", constant},
        {"gpumem_driver_get_info", constant},
        {"gpumem_device_get_count", constant},
        {"gpumem_device_get_info", constant},
        {"gpumem_device_get_attribute", constant},
        {"gpumem_context_check_rescue", constant},
        {"gpumem_kernel_get_parameter_sizes", constant},
        {"gpumem_status_name", for_reports},
        {"gpumem_last_error_message", for_reports},
        {"gpumem_context_begin_foreign_capture", foreign_capture},
        {"gpumem_context_end_foreign_capture", foreign_capture},
        {"gpumem_context_get_device_memory", "other processes change its answer"},
        {"gpumem_context_enable_peer", "it needs a second device"},
        {"gpumem_rescue_serve", "the helper of each rescue calls it"},
        {"gpumem_keeper_serve", "one thread runs it beside all the programs"},
    };
}

} // namespace

TEST_CASE("random programs read the bytes of a sequential model", "[programs]") {
    const Neighbour neighbour;
    Tally tally;
    std::uint64_t wanted = 0;
    for (const Plan &plan : plans(is_sanitized ? 4 : 6, is_sanitized ? 2500 : 5000)) {
        const auto start = std::chrono::steady_clock::now();
        CAPTURE(plan.seed);
        REQUIRE(run_plan(neighbour, plan, tally));
        wanted += plan.operations;
        const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
        std::printf("seed %s passed in %.2f s\n", std::to_string(plan.seed).c_str(), taken.count());
        std::fflush(stdout);
    }
    std::printf("%s operations, %s calls, %s bytes compared\n",
                std::to_string(tally.operations).c_str(), std::to_string(tally.calls).c_str(),
                std::to_string(tally.compared_bytes).c_str());
    CHECK(tally.operations >= wanted);
}

TEST_CASE("after a fault in a random program each call gives right bytes or the fault",
          "[faults]") {
    for (Plan plan : plans(on_simulator() && !is_sanitized ? 8 : 4, 1200)) {
        plan.faults = true;
        plan.least_weight = 200;
        CAPTURE(plan.seed);
        isolated([&] {
            const Neighbour neighbour;
            Tally tally;
            REQUIRE(run_plan(neighbour, plan, tally));
        });
    }
}

TEST_CASE("every function of the header is drawn, or listed with a reason", "[coverage]") {
    NEEDS_PAGES();
    const std::map<std::string, std::string> excused = functions_not_drawn();
    std::set<std::string> missing = functions_in_header();
    for (const auto &[name, reason] : excused) {
        CAPTURE(name, reason);
        CHECK(missing.erase(name) == 1);
    }
    const Neighbour neighbour;
    Tally tally;
    for (std::uint64_t seed = 1; seed < 100 && !missing.empty(); seed += 2) {
        REQUIRE(run_plan(neighbour, {seed, 1000, 1000}, tally));
        std::erase_if(missing, [&](const auto &name) { return tally.succeeded.contains(name); });
    }
    CHECK(missing == std::set<std::string>());
    for (const std::string &name : tally.succeeded) {
        CAPTURE(name);
        CHECK(!excused.contains(name));
    }
}

} // namespace gpumem::testing::model
