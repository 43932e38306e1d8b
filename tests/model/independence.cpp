// While the pool has room, new memory brings no other stream's work with it.
//
// The general model cannot tell whose wait it sees, so this one has a single thread, and reads the
// simulator's counts around each allocation and its first use.
#include "model/actor.h"
#include "support/catch.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/simulator.h"

#include <random>
#include <set>

namespace gpumem::testing::model {
namespace {

std::uint64_t stream_waits() {
    return simulator().call_count("cuStreamWaitEvent");
}

Kernel load_set_words(gpumem_context_t context) {
    Module module;
    const std::string path = beside_executable("../api/test_kernels.sim.so");
    REQUIRE_OK(gpumem_module_load_file(context, path.c_str(), module.out()));
    return get_kernel(module, "set_words");
}

class IndependentStreams {
public:
    explicit IndependentStreams(std::uint64_t seed) : dice_(seed) {
        REQUIRE_OK(gpumem_context_get_default_stream(context_, queues_[0].stream.out()));
        for (std::size_t place = 1; place < queues_.size(); ++place) {
            renew(place);
        }
    }
    IndependentStreams(const IndependentStreams &) = delete;
    IndependentStreams &operator=(const IndependentStreams &) = delete;
    ~IndependentStreams() {
        blocks_.clear();
        for (Queue &queue : queues_) {
            CHECK_OK(queue.stream.free());
            if (queue.raw) {
                CHECK_OK(gpumem_context_forget_stream(context_, queue.raw.get()));
            }
        }
    }

    void step() {
        const std::size_t draw = below(100);
        if (draw < 4) {
            renew(1 + below(queues_.size() - 1));
        } else if (draw < 7) {
            // Ended work leaves idle memory among the busy.
            const Queue &queue = queues_[1 + below(queues_.size() - 1)];
            REQUIRE_OK(gpumem_stream_wait(queue.stream, GPUMEM_WAIT_FOREVER));
        } else if (blocks_.size() == most_blocks || (draw < 50 && !blocks_.empty())) {
            take_out(blocks_, below(blocks_.size()));
        } else {
            allocate();
        }
    }

    std::set<std::string> kinds_checked;

private:
    // The first is the default stream, by its handle, since NULL in a buffer's options names no
    // stream. Borrowed ones also serve pointers.
    static constexpr std::size_t first_borrowed = 4;
    static constexpr std::size_t queue_count = 7;
    // Together these keep the live and busy bytes well under 2 GiB.
    static constexpr std::size_t most_blocks = 8;
    static constexpr std::size_t largest_block = 128 * MiB;
    static constexpr std::size_t most_bytes_between_waits = 512 * MiB;

    struct Queue {
        RawStream raw{nullptr, nullptr}; // only if it is borrowed
        Stream stream;
    };

    // One of the two is set. Neither one's free waits.
    struct Block {
        BriefBuffer buffer;
        Pointer pointer;
    };

    std::size_t below(std::size_t bound) { return dice_() % bound; }
    std::size_t pick_borrowed() { return first_borrowed + below(queue_count - first_borrowed); }

    // Half are small enough to share pages, and half take pages of their own.
    std::size_t draw_size() {
        const std::size_t most = (below(2) == 0 ? 512 * KiB : largest_block) >> below(8);
        return most - below(most / 2);
    }

    // The old stream goes with its work in flight, and its blocks may still be live.
    void renew(std::size_t place) {
        Queue &queue = queues_[place];
        REQUIRE_OK(gpumem_stream_free_async(queue.stream.release()));
        if (place < first_borrowed) {
            queue.stream = make_stream(context_);
            return;
        }
        if (queue.raw) {
            REQUIRE_OK(gpumem_context_forget_stream(context_, queue.raw.get()));
            queue.raw.reset();
        }
        queue.raw = make_raw_stream();
        REQUIRE_OK(gpumem_stream_borrow(context_, queue.raw.get(), queue.stream.out()));
    }

    void allocate() {
        const std::size_t size = draw_size();
        bytes_since_wait_ += size;
        if (bytes_since_wait_ > most_bytes_between_waits) {
            REQUIRE_CUDA(cuda().cuCtxSynchronize());
            bytes_since_wait_ = size;
        }
        const bool is_pointer = below(5) < 2;
        const std::size_t place = is_pointer ? pick_borrowed() : below(queue_count);
        const Queue &home = queues_[place];

        const std::uint64_t stream_waits_before = stream_waits();
        const std::uint64_t host_waits_before = simulator().counts().host_waits;
        Block block;
        std::string kind;
        if (is_pointer) {
            auto options = sized<gpumem_pointer_options_t>();
            options.flags = below(2) == 0 ? 0 : GPUMEM_POINTER_DEVICE_ORDERED;
            kind = options.flags == 0 ? "stream-ordered pointer" : "device-ordered pointer";
            REQUIRE_OK(gpumem_pointer_alloc_with_options(context_, size, home.raw.get(), &options,
                                                         block.pointer.out()));
        } else {
            auto options = sized<gpumem_buffer_options_t>();
            options.stream = home.stream;
            kind = place == 0 ? "buffer on the default stream"
                   : home.raw ? "buffer on a borrowed stream"
                              : "buffer on an own stream";
            REQUIRE_OK(gpumem_buffer_alloc(context_, size, &options, block.buffer.out()));
        }
        use(block, home);
        CAPTURE(kind, size, place);
        REQUIRE(stream_waits() == stream_waits_before);
        REQUIRE(simulator().counts().host_waits == host_waits_before);
        kinds_checked.insert(kind);

        if (below(3) == 0) {
            use_elsewhere(block, home);
        }
        blocks_.push_back(std::move(block));
    }

    // A launch is ordered by all of its buffer's bytes, though this one sets a single word.
    void use(const Block &block, const Queue &queue) const {
        if (block.pointer != nullptr) {
            REQUIRE_CUDA(
                cuda().cuMemsetD32Async(device_pointer(block.pointer), 7, 1, queue.raw.get()));
        } else {
            REQUIRE_OK(
                launch(set_words_, queue.stream, {writes(block.buffer), value(1U), value(7U)}));
        }
    }

    void use_elsewhere(const Block &block, const Queue &home) {
        const bool is_pointer = block.pointer != nullptr;
        const Queue &other = queues_[is_pointer ? pick_borrowed() : below(queue_count)];
        if (is_pointer) {
            REQUIRE_OK(gpumem_event_record(written_, home.stream));
            REQUIRE_OK(gpumem_stream_wait_event(other.stream, written_));
            REQUIRE_OK(gpumem_pointer_note_use(block.pointer, other.raw.get()));
        }
        use(block, other);
    }

    std::mt19937_64 dice_;
    PrimaryContext primary_;
    Context context_ = make_context(no_limit);
    Kernel set_words_ = load_set_words(context_);
    Event written_ = make_event(context_);
    std::array<Queue, queue_count> queues_;
    std::vector<Block> blocks_;
    std::size_t bytes_since_wait_ = 0;
};

} // namespace

TEST_CASE("with room, an allocation that names its stream waits for no other", "[independence]") {
    NEEDS_SIMULATOR();
    isolated([] {
        for (std::uint64_t seed = 1; seed <= (is_sanitized ? 2 : 8); ++seed) {
            CAPTURE(seed);
            const std::uint64_t stream_waits_before = stream_waits();
            IndependentStreams program(seed);
            for (int step = 0; step < 1500; ++step) {
                CAPTURE(step);
                program.step();
            }
            CHECK(program.kinds_checked.size() == 5);
            // The uses on other streams do wait, which shows that the count sees a wait.
            CHECK(stream_waits() > stream_waits_before);
        }
    });
}

} // namespace gpumem::testing::model
