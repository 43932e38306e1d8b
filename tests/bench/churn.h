// The churn workload: each step frees a random slot and fills it with a log-uniform size.
#pragma once

#include "harness.h"

#include <cmath>
#include <cstdint>
#include <random>

namespace bench {

struct ChurnShape {
    size_t slots = 1000;
    double smallest = 256;
    double largest = 4 << 20;
};

template <typename Allocator>
class Churn {
public:
    Churn(Allocator allocator, uint64_t seed, ChurnShape shape = {})
        : allocator_(std::move(allocator)), random_(seed), shape_(shape), blocks_(shape.slots) {
        for (auto &block : blocks_) {
            block = allocator_.allocate(draw_size());
        }
    }
    Churn(const Churn &) = delete;
    Churn &operator=(const Churn &) = delete;
    ~Churn() = default;

    Allocator &allocator() { return allocator_; }

    /// Draws new steps, outside the timing. No round repeats another, so that nothing can be
    /// learned from the last one.
    void plan(size_t count) {
        steps_.resize(count);
        for (Step &step : steps_) {
            step = {static_cast<uint32_t>(random_() % shape_.slots), draw_size()};
        }
    }

    template <typename Use>
    void run(Use &&use) {
        for (const Step step : steps_) {
            auto &block = blocks_[step.slot];
            allocator_.free(block);
            block = allocator_.allocate(step.size);
            use(block);
        }
        allocator_.finish();
    }

    /// Seconds for each step of one new round.
    template <typename Use>
    double round(size_t count, Use &&use) {
        plan(count);
        return seconds_of([&] { run(use); }) / static_cast<double>(count);
    }
    double round(size_t count) {
        return round(count, [](auto) {});
    }

    void clear() {
        for (const auto block : blocks_) {
            allocator_.free(block);
        }
        allocator_.finish();
    }

private:
    struct Step {
        uint32_t slot;
        uint32_t size;
    };

    uint32_t draw_size() {
        std::uniform_real_distribution exponent(std::log(shape_.smallest),
                                                std::log(shape_.largest));
        return static_cast<uint32_t>(std::exp(exponent(random_)));
    }

    Allocator allocator_;
    std::mt19937_64 random_;
    ChurnShape shape_;
    std::vector<typename Allocator::Block> blocks_;
    std::vector<Step> steps_;
};

} // namespace bench
