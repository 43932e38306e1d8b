// Whether a stream with untracked work lends its free memory to other streams, or keeps it.
#pragma once

#include <cstdint>
#include <utility>

namespace gpumem {

/// While the device is busy, lending such memory takes a mark, and the memory then lies unused
/// until all the work before that mark has ended. Streams that take turns would pay that at every
/// allocation, and still make the pool grow. So a stream that keeps asking for its memory back is
/// passed over for a while. A shortage takes its memory all the same.
class Lending {
public:
    /// Its holes have been set aside, and wait for work that is still running.
    void note_slow_offer(uint64_t refill) noexcept { offered_in_refill_ = refill; }

    void note_asking(uint64_t refill) noexcept {
        if (const uint64_t offered = std::exchange(offered_in_refill_, 0); offered != 0) {
            recalls_ = refill - offered <= soon ? recalls_ + 1 : 0;
        }
        refusals_left_ = recalls_ >= recalls_before_keeping ? most_refusals : 0;
    }

    bool keeps() const noexcept { return refusals_left_ != 0; }

    /// Once it has refused often with no activity of its own in between, it has gone quiet, and
    /// lends.
    bool refuses(bool was_active) noexcept {
        refusals_left_ = keeps() && was_active ? most_refusals : refusals_left_;
        return keeps() && --refusals_left_ != 0;
    }

private:
    static constexpr uint64_t soon = 64; // refills
    static constexpr uint64_t recalls_before_keeping = 4;
    static constexpr uint32_t most_refusals = 128;

    uint64_t offered_in_refill_ = 0;
    uint64_t recalls_ = 0;
    uint32_t refusals_left_ = 0;
};

} // namespace gpumem
