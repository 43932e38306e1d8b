// One stream's share of a pool: what the usual allocate and free touch, and nothing else.
#pragma once

#include "placement/block_heap.h"
#include "stream/pending_work.h"

#include <mutex>

namespace gpumem {

/// Small blocks get pages of their own, so that one of them never pins a large page.
enum class SizeClass : uint8_t { small, large };
inline constexpr std::array size_classes{SizeClass::small, SizeClass::large};

struct Request {
    uint64_t size;      // more than 0, and below BlockHeap::size_limit with the alignment
    uint64_t alignment; // a power of two, at least BlockHeap::granule
    const char *label;  // outlives the block

    uint64_t block_size() const noexcept { return align_up(size, BlockHeap::granule); }
    /// A hole of this size holds the block wherever it starts.
    uint64_t padded_size() const noexcept { return block_size() + alignment - BlockHeap::granule; }
};

class Arena;

struct Allocation {
    Arena *arena = nullptr;
    Block *block = nullptr;
    SizeClass size_class = SizeClass::small;

    explicit operator bool() const noexcept { return block != nullptr; }
};

/// Any arena can serve any stream, since the work pending on freed bytes stays with those bytes.
class alignas(64) Arena {
public:
    enum class Reuse : bool {
        /// At once: the new owner inherits the pending work, and its own is queued behind it.
        inheriting,
        /// Only after the pending work has ended, because the CPU writes the memory at once.
        when_idle
    };

    explicit Arena(Reuse reuse) noexcept : reuse_(reuse) {}

    /// Empty if nothing fits. `heir` receives the work pending on the block.
    Allocation allocate(SizeClass size_class, const Request &request, PendingWork &heir) {
        const std::lock_guard guard(lock);
        Block *block = heap(size_class).allocate(request.block_size(), request.alignment);
        return block == nullptr ? Allocation() : hand_out(size_class, block, request, heir);
    }

    /// `pending` is the block's work, by address. Makes no driver call, and needs no memory.
    void free(const Allocation &allocation, PendingWork &pending) noexcept {
        const std::lock_guard guard(lock);
        add_to_live(-allocation.block->requested, -uint64_t{1});
        if (!pending.empty() && keep_pending(allocation, pending)) {
            return;
        }
        heap(allocation.size_class).free(allocation.block);
    }

    /// Frees the blocks that were held back, whose work has since ended. Asks the driver.
    void reclaim();

    /// All the work pending on freed memory.
    MarkSet pending_marks();

    uint64_t live_bytes() const noexcept { return live_bytes_.load(std::memory_order_relaxed); }
    uint64_t live_blocks() const noexcept { return live_blocks_.load(std::memory_order_relaxed); }

    // The functions from here on need `lock`.

    BlockHeap &heap(SizeClass size_class) noexcept { return heaps_[static_cast<int>(size_class)]; }
    PendingWork &pending() noexcept { return pending_; }

    /// Makes a block that was just cut from a heap live.
    Allocation hand_out(SizeClass size_class, Block *block, const Request &request,
                        PendingWork &heir) {
        if (!pending_.empty()) {
            bequeath(size_class, block, heir);
        }
        block->requested = request.size;
        block->label = request.label;
        add_to_live(request.size, 1);
        return {this, block, size_class};
    }

    /// Takes idle addresses, whose work has ended, out of a hole.
    void remove_idle(SizeClass size_class, Block *hole, Range range);

    SpinLock lock;
    /// Whether a stream calls this arena its own.
    std::atomic<bool> claimed{true};
    /// While `live_bytes` stays within this, the pool's live total is below its peak.
    std::atomic<uint64_t> allowance{0};

private:
    void add_to_live(uint64_t bytes, uint64_t blocks) noexcept {
        // Written under the lock; atomic only so that statistics can be read without it.
        live_bytes_.store(live_bytes() + bytes, std::memory_order_relaxed);
        live_blocks_.store(live_blocks() + blocks, std::memory_order_relaxed);
    }
    void bequeath(SizeClass size_class, Block *block, PendingWork &heir);
    bool keep_pending(const Allocation &allocation, PendingWork &pending) noexcept;

    Reuse reuse_;
    std::atomic<uint64_t> live_bytes_{0};
    std::atomic<uint64_t> live_blocks_{0};
    PendingWork pending_;
    std::array<Block *, size_classes.size()> held_back_{};
    std::array<BlockHeap, size_classes.size()> heaps_;
};

} // namespace gpumem
