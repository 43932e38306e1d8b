// Allocating and freeing from a warm pool.
#include "allocators.h"
#include "benchmarks.h"
#include "churn.h"

#include <barrier>
#include <list>
#include <thread>

namespace bench {
namespace {

constexpr int rounds = 9;
// The driver gets fewer steps only so that its rounds do not take far longer than ours.
constexpr size_t our_steps = 200'000;
constexpr size_t driver_steps = 20'000;
constexpr size_t peer_steps = 40'000;
constexpr double peer_seconds_per_result = 1;

template <typename Allocator>
double pair_round(const Allocator &allocator, size_t steps) {
    const double seconds = seconds_of([&] {
        for (size_t step = 0; step < steps; ++step) {
            allocator.free(allocator.allocate(1 << 20));
        }
        allocator.finish();
    });
    return seconds / static_cast<double>(steps);
}

void pair(Harness &harness) {
    const Context context = make_context();
    const RawPool pool = make_raw_pool();
    const BufferAllocator ours(context);
    const DriverAllocator driver(context);
    harness.compare(
        "pair", rounds, [&] { return pair_round(ours, our_steps); },
        [&] { return pair_round(driver, driver_steps); });
}

template <typename Allocator>
void churn(Harness &harness, const char *name) {
    const Context context = make_context();
    const RawPool pool = make_raw_pool();
    Churn ours(Allocator(context), 1);
    Churn driver(DriverAllocator(context), 1);
    harness.compare(
        name, rounds, [&] { return ours.round(our_steps); },
        [&] { return driver.round(driver_steps); });
    ours.clear();
    driver.clear();
}

/// The baseline is a plainer use of gpumem, in a context of its own.
template <typename Allocator, typename Plainer>
void churn_beside_plainer(Harness &harness, const char *name) {
    const Context context = make_context();
    const Context other_context = make_context();
    Churn ours(Allocator(context), 1);
    Churn plainer(Plainer(other_context), 1);
    harness.compare(
        name, rounds, [&] { return ours.round(our_steps); },
        [&] { return plainer.round(our_steps); });
    ours.clear();
    plainer.clear();
}

/// Churn on eight threads, each with its own stream.
template <typename Allocator>
class Team {
public:
    /// Each member's allocator is made from `source`.
    template <typename Source>
    Team(const Context &context, const Source &source) : context_(context.get()) {
        for (uint64_t seed = 1; seed <= size; ++seed) {
            members_.emplace_back(Allocator(source), seed);
        }
    }

    /// Wall time for each step of any thread.
    double round(size_t steps) {
        std::barrier start(size + 1);
        std::barrier finish(size + 1);
        std::vector<std::jthread> threads;
        for (Churn<Allocator> &member : members_) {
            threads.emplace_back([&] {
                check(gpumem_context_make_current(context_));
                member.plan(steps);
                start.arrive_and_wait();
                start.arrive_and_wait();
                member.run([](auto) {});
                finish.arrive_and_wait();
            });
        }
        // The clock starts between two meetings, so no step can run before it does.
        start.arrive_and_wait();
        const double seconds = seconds_of([&] {
            start.arrive_and_wait();
            finish.arrive_and_wait();
        });
        return seconds / static_cast<double>(steps * size);
    }

    void clear() {
        for (Churn<Allocator> &member : members_) {
            member.clear();
        }
    }

private:
    static constexpr int size = 8;

    gpumem_context_t context_;
    std::list<Churn<Allocator>> members_;
};

void threads(Harness &harness) {
    const Context context = make_context();
    const RawPool pool = make_raw_pool();
    Team<BufferAllocator> ours(context, context);
    Team<DriverAllocator> driver(context, context);
    harness.compare(
        "threads", rounds, [&] { return ours.round(our_steps); },
        [&] { return driver.round(driver_steps / 10); });
    ours.clear();
    driver.clear();
}

/// The baseline is gpumem itself, with a tenth of the blocks.
void million_blocks(Harness &harness) {
    const Context context = make_context();
    const Context other_context = make_context();
    Churn many(BufferAllocator(context), 1, {1'000'000, 256, 16 << 10});
    Churn fewer(BufferAllocator(other_context), 1, {100'000, 256, 16 << 10});
    harness.compare(
        "million_blocks", 5, [&] { return many.round(1'000'000); },
        [&] { return fewer.round(1'000'000); });
    many.clear();
    fewer.clear();
}

double warm_median(const Round &round) {
    round();
    return median_within(peer_seconds_per_result, rounds, round);
}

void peer_pair(const Peer &peer) {
    const PeerAllocator allocator(peer);
    peer.send("pair", warm_median([&] { return pair_round(allocator, peer_steps); }));
}

void peer_churn(const Peer &peer) {
    Churn churn(PeerAllocator(peer), 1);
    peer.send("churn", warm_median([&] { return churn.round(peer_steps); }));
    churn.clear();
}

void peer_threads(const Peer &peer) {
    const Context context = make_context();
    Team<PeerAllocator> team(context, peer);
    peer.send("threads", warm_median([&] { return team.round(peer_steps / 8); }));
    team.clear();
}

} // namespace

void allocation(Harness &harness) {
    if (harness.wants("pair")) {
        pair(harness);
    }
    if (harness.wants("churn")) {
        churn<BufferAllocator>(harness, "churn");
    }
    if (harness.wants("threads")) {
        threads(harness);
    }
    if (harness.wants("pointer_churn")) {
        churn<PointerAllocator>(harness, "pointer_churn");
    }
    if (harness.wants("labelled_churn")) {
        churn_beside_plainer<LabellingAllocator, BufferAllocator>(harness, "labelled_churn");
    }
    if (harness.wants("private_churn")) {
        churn_beside_plainer<PrivateAllocator, PointerAllocator>(harness, "private_churn");
    }
    if (harness.wants("million_blocks")) {
        million_blocks(harness);
    }
}

void peer_allocation(const Harness &harness, const Peer &peer) {
    if (harness.wants("pair")) {
        with_pool(peer, [&] { peer_pair(peer); });
    }
    if (harness.wants("churn")) {
        with_pool(peer, [&] { peer_churn(peer); });
    }
    if (harness.wants("threads")) {
        with_pool(peer, [&] { peer_threads(peer); });
    }
}

} // namespace bench
