// Seeded random use of a pool, with every block's bytes checked by work that is left in flight.
//
// GPUMEM_STRESS_SEEDS=FIRST-LAST, or one seed, chooses the runs. A run with one thread makes the
// same calls each time, as long as the pool grants the same requests.
#include "support/catch.h"
#include "support/process.h"
#include "support/random_user.h"
#include "support/simulator.h"

#include <cstdlib>
#include <future>

using namespace gpumem::testing;

namespace {

using RandomUsers = std::vector<std::unique_ptr<RandomUser>>;

std::pair<std::uint64_t, std::uint64_t> stress_seeds() {
    const char *setting = std::getenv("GPUMEM_STRESS_SEEDS");
    if (setting == nullptr) {
        return {1, on_simulator() && !is_sanitized ? 2 : 1};
    }
    const std::string text = setting;
    const std::size_t dash = text.find('-');
    return {std::stoull(text),
            std::stoull(dash == std::string::npos ? text : text.substr(dash + 1))};
}

void take_steps_together(const RandomUsers &users, int steps) {
    std::vector<std::future<void>> threads;
    for (const auto &user : users) {
        threads.push_back(
            std::async(std::launch::async, &RandomUser::take_steps, user.get(), steps));
    }
    for (std::future<void> &thread : threads) {
        thread.get();
    }
}

void check_accounts(const RandomWorld &world, const RandomUsers &users) {
    for (const std::uint32_t kind : memory_kinds) {
        CAPTURE(kind);
        std::uint64_t held = 0;
        for (const auto &user : users) {
            held += user->live_bytes(kind);
        }
        for (const RandomWorld::SignedBuffer &waiting : world.passed_on) {
            held += waiting.kind == kind ? waiting.marks.size : 0;
        }
        const std::vector<LiveBlock> blocks = snapshot_of(world.work.context, kind);
        std::uint64_t listed = 0;
        for (const LiveBlock &block : blocks) {
            listed += block.size;
        }
        const gpumem_pool_stats_t stats = stats_of(world.work.context, kind);
        CHECK(listed == held);
        CHECK(stats.live_bytes == held);
        CHECK(stats.live_blocks == blocks.size());
        CHECK(stats.reserved_bytes >= held);
    }
}

void run_stress(std::uint64_t seed, int user_count, bool limits_change) {
    constexpr int phases = 4;
    const int steps = is_sanitized ? 600 : 1800;
    RandomWorld world(user_count, limits_change);
    RandomUsers users;
    for (int index = 0; index < user_count; ++index) {
        const std::uint64_t own_seed = seed * 100 + user_count * 10 + index * 2 + limits_change;
        users.push_back(std::make_unique<RandomUser>(world, own_seed));
    }
    for (int phase = 0; phase < phases; ++phase) {
        take_steps_together(users, steps / phases / user_count);
        check_accounts(world, users);
    }
    for (const auto &user : users) {
        user->leave();
    }

    // Before any other wait, so that a trim that is too early takes memory from queued checks.
    REQUIRE_OK(gpumem_context_trim(world.work.context, 0));
    CHECK(world.marker.damage() == "");
    for (const std::uint32_t kind : memory_kinds) {
        CHECK(stats_of(world.work.context, kind).reserved_bytes == 0);
    }
    CHECK(world.granted > world.refused);
    CHECK(stats_of(world.work.context).failed_allocations == world.refused);
    CHECK(take_deferred_errors().empty());
}

void run_stress_seeds(int user_count, bool limits_change) {
    const auto [first, last] = stress_seeds();
    REQUIRE(first <= last);
    for (std::uint64_t seed = first; seed <= last; ++seed) {
        CAPTURE(seed);
        try {
            run_stress(seed, user_count, limits_change);
        } catch (const std::runtime_error &error) {
            FAIL(error.what());
        }
    }
}

} // namespace

TEST_CASE("marks show a wrong byte in a small block, and at any page or end of a large one") {
    const Workspace work;
    const auto damage_after = [&](std::size_t size, std::size_t spoiled) {
        Marker marker(work);
        const Buffer buffer = make_buffer(work.context, size);
        REQUIRE_OK(marker.write(nullptr, buffer, {7, size}));
        REQUIRE_OK(marker.check(nullptr, buffer, {7, size}));
        CHECK(marker.damage() == "");
        const std::uint8_t other = ~bytes_of(make_slice(buffer, spoiled, 1))[0];
        REQUIRE_OK(gpumem_buffer_write(buffer, spoiled, &other, 1));
        REQUIRE_OK(marker.check(nullptr, buffer, {7, size}));
        return marker.damage();
    };
    CHECK(mentions(damage_after(1, 0), "offset 0 "));
    CHECK(mentions(damage_after(60'001, 33'333), "offset 33333 "));
    CHECK(mentions(damage_after(40'000'001, 6 * MiB), "offset 6291456 "));
    CHECK(mentions(damage_after(40'000'001, 40'000'000), "offset 40000000 "));
}

TEST_CASE("random use on one thread finds no overlap and no early reuse") {
    run_stress_seeds(1, false);
}

TEST_CASE("random use on one thread under changing limits finds no overlap and no early reuse") {
    run_stress_seeds(1, true);
}

TEST_CASE("random use on three threads finds no overlap and no early reuse") {
    run_stress_seeds(3, false);
}

TEST_CASE("random use on three threads under changing limits finds no overlap and no early reuse") {
    run_stress_seeds(3, true);
}
