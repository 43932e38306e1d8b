// A program that does random, legal things to one context, and signs and checks all its memory.
#pragma once

#include "support/marks.h"
#include "support/pools.h"

#include <memory>
#include <mutex>
#include <random>

namespace gpumem::testing {

// What the users of one run share.
struct RandomWorld {
    // A live buffer, and the marks that it holds once its queued work has run.
    struct SignedBuffer {
        Buffer buffer;
        Marks marks;
        std::uint32_t kind = GPUMEM_MEMORY_DEVICE;
        std::size_t max_size = 0;
        void *fixed_address = nullptr; // known only with a `max_size`
    };

    RandomWorld(int user_count, bool limits_change);

    const bool has_one_user;
    const bool has_limits;
    Workspace work;
    Context neighbour; // the work on its streams is not the pool's own
    Marker marker;

    std::atomic<std::uint32_t> last_tag = 0;
    std::atomic<std::uint64_t> granted = 0;
    std::atomic<std::uint64_t> refused = 0;

    std::mutex mutex;
    std::vector<SignedBuffer> passed_on; // left by one user for any other; guarded by `mutex`
};

// Each may run on a thread of its own, so a failure is a std::runtime_error and not an assertion.
class RandomUser {
public:
    RandomUser(RandomWorld &world, std::uint64_t seed);

    void take_steps(int count);

    // Checks and frees all that this user holds or could take, and leaves the checks queued.
    void leave();

    std::uint64_t live_bytes(std::uint32_t kind) const;

private:
    using SignedBuffer = RandomWorld::SignedBuffer;

    struct Lane {
        Stream stream;
        void *raw = nullptr;
        bool is_the_pools = false;
    };

    struct SignedPointer {
        Pointer pointer;
        Marks marks;
        const Lane *home = nullptr; // null once that stream is gone
        bool was_visited = false;   // another stream may still read it, so it is not written again
    };

    void take_step();

    void add_lane();
    void drop_lane();
    void wait_for_lane();
    void slow_down_lane();

    void add_buffer();
    void use_buffer();
    void resize_buffer();
    void pass_buffers_on();
    void drop_buffer();

    void add_pointer();
    void use_pointer();
    void visit_pointer();
    void drop_pointer();

    void trim();
    void change_limit();

    // False if the limit refused the memory. `request` gives the status of the one call.
    template <typename Request>
    bool obtain(const char *what, Request request);
    void sign(gpumem_stream_t stream, Target target, Marks &marks);

    std::size_t below(std::size_t bound) { return random_() % bound; }
    bool one_in(std::size_t count) { return below(count) == 0; }
    std::size_t any_size(std::uint32_t kind = GPUMEM_MEMORY_DEVICE);
    const Lane &any_lane() { return *lanes_[below(lanes_.size())]; }
    gpumem_stream_t any_stream();

    template <typename Item>
    Item take_any(std::vector<Item> &items);

    RandomWorld &world_;
    gpumem_context_t context_;
    std::mt19937_64 random_;
    Event event_;
    std::vector<std::unique_ptr<Lane>> lanes_; // never empty between steps
    std::vector<SignedBuffer> buffers_;
    std::vector<SignedPointer> pointers_;
};

} // namespace gpumem::testing
