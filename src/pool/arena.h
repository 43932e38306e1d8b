// One stream's share of a pool: what the usual allocate and free touch, and nothing else.
#pragma once

#include "base/recycled.h"
#include "placement/block_heap.h"
#include "stream/untracked_stream.h"

#include <list>
#include <mutex>

namespace gpumem {

/// Each has a heap of its own, so that a small block never pins a page that large ones could use.
enum class SizeClass : uint8_t {
    small,
    medium, // not small, on small pages: tighter
    large   // not small, on large pages: cheaper to move
};
inline constexpr std::array size_classes{SizeClass::small, SizeClass::medium, SizeClass::large};

struct Request {
    uint64_t size;
    uint64_t alignment; // a power of two, at least BlockHeap::granule
    const char *label;  // not null; outlives the block
    bool wants_small_pages = false;
    /// Left out of the statistics and snapshots, where a StatisticsEntry stands for it.
    bool hidden = false;
    /// For one part of a larger need: the bytes that all the remaining parts take.
    uint64_t whole_size = 0;
    /// The caller has another way, so a failure is not counted and the user is not asked for room.
    bool is_optional = false;

    uint64_t size_needed() const noexcept { return std::max(size, whole_size); }

    /// Larger requests must not reach a heap.
    static constexpr uint64_t size_limit = BlockHeap::size_limit / 2;

    bool is_small() const noexcept { return size < mebibyte; }
    uint64_t block_size() const noexcept { return align_up(size, BlockHeap::granule); }
    /// A hole of this size holds the block wherever it starts.
    uint64_t padded_size() const noexcept { return block_size() + alignment - BlockHeap::granule; }
};

class Arena;

struct Allocation {
    Arena *arena = nullptr;
    Block *block = nullptr;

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

    /// The arena keeps `owner` alive while it has live blocks or open handles. That way a buffer
    /// holds its context with no counter shared between streams.
    Arena(Reuse reuse, const std::weak_ptr<void> &owner) : reuse_(reuse), owner_(owner) {}

    /// For a stream whose work is not tracked. All its free memory counts as in use by what has
    /// been queued on the stream. Work on other streams holds a block back, rather than stall this
    /// one.
    Arena(std::unique_ptr<UntrackedStream> stream, const std::weak_ptr<void> &owner)
        : reuse_(Reuse::when_idle), owner_(owner), untracked_stream_(std::move(stream)) {}

    /// Null for an arena of buffers.
    UntrackedStream *untracked_stream() const noexcept { return untracked_stream_.get(); }

    /// Whether idle memory can be taken from it now. Needs the pool's mutex, and asks the driver,
    /// though not about a stream that has only been noted as a user, and may be gone.
    bool can_give_memory() const {
        return !untracked_stream_ || (has_asked && !untracked_stream_->may_be_captured());
    }

    /// For holding the context without a block.
    std::shared_ptr<void> owner() const noexcept { return owner_.lock(); }

    ArenaLock &lock() const noexcept { return *lock_; }

    SizeClass class_of(const Request &request) const noexcept {
        // Arithmetic, because a branch on the size could not be predicted.
        const auto usual = static_cast<int>(usual_class.load(std::memory_order_relaxed));
        return static_cast<SizeClass>(
            request.wants_small_pages ? 1 : usual & -static_cast<int>(!request.is_small()));
    }

    void add_handle() noexcept;
    void remove_handle() noexcept;

    /// Empty if nothing fits. `inherited_work` receives the work pending on the block.
    Allocation allocate(SizeClass size_class, const Request &request, PendingWork &inherited_work);

    /// `pending` is the block's work, by address. Makes no driver call, and needs no memory.
    void free(Block *block, PendingWork &pending) noexcept {
        if (is_traced) [[unlikely]] {
            trace_free(*block);
        }
        std::unique_lock guard(lock());
        add_to_live(-block->requested, -uint64_t{block->counts_as});
        if (!pending.has_storage() || !keep_pending(block, pending)) [[likely]] {
            merge(std::exchange(last_freed_, block));
        }
        if constexpr (has_checks) {
            check_heaps();
        }
        if (handles_ == 0) [[unlikely]] {
            let_go_if_unused(guard);
        }
    }

    /// Changes a block's size where it lies, if there is room. `work` is the block's.
    bool resize(Block *block, uint64_t size, PendingWork &work);

    /// Makes a live block hidden. It then no longer keeps the owner alive.
    void hide(Block *block) noexcept;

    /// A buffer as its user sees it, where that is not one block.
    class StatisticsEntry {
    public:
        StatisticsEntry(Arena &arena, const char *label);
        StatisticsEntry(const StatisticsEntry &) = delete;
        StatisticsEntry &operator=(const StatisticsEntry &) = delete;
        ~StatisticsEntry();

        Arena &arena() const noexcept { return arena_; }
        /// An empty range is not counted.
        void show(Range range) noexcept;

    private:
        Arena &arena_;
        std::list<Block>::iterator entry_;
    };

    /// For the trace: the stream that it now serves.
    void name_stream(std::string_view name) noexcept;
    /// The block may be another arena's. The lock must not be held.
    void trace_allocation(const Block &block) const noexcept;

    /// Frees the blocks that were held back, whose work has since ended. Asks the driver.
    void reclaim();

    /// All the work pending on freed memory.
    MarkSet pending_marks();
    /// The part of it that keeps blocks from being reused.
    MarkSet held_back_work();

    uint64_t live_bytes() const noexcept { return live_bytes_.load(std::memory_order_relaxed); }
    uint64_t live_blocks() const noexcept { return live_blocks_.load(std::memory_order_relaxed); }

    // The functions from here on need the lock.

    /// The constant-time form of `allocate`, for the least alignment.
    Allocation allocate_quickly(const Request &request, PendingWork &inherited_work) {
        Block *block = std::exchange(last_freed_, nullptr);
        if (block == nullptr || block->size != request.block_size()) {
            merge(block);
            const auto size_class = static_cast<uint8_t>(class_of(request));
            block = heaps_[size_class].allocate(request.block_size(), request.alignment);
            if (block == nullptr) [[unlikely]] {
                return {};
            }
            block->owner_tag = size_class;
        }
        return make_live(block, request, inherited_work);
    }

    BlockHeap &heap(SizeClass size_class) noexcept {
        merge(std::exchange(last_freed_, nullptr));
        return heaps_[static_cast<int>(size_class)];
    }
    const std::list<Block> &statistics_entries() const noexcept { return entries_; }
    PendingWork &pending() noexcept { return pending_; }

    /// Empty if the hole is too small.
    Allocation allocate_in(SizeClass size_class, Block *hole, const Request &request,
                           PendingWork &inherited_work);

    /// Takes addresses out of a hole, and adds their tracked work to `work`.
    void take_idle(SizeClass size_class, Block *hole, Range range, MarkSet &work);

    /// Adds addresses that `work` is pending on. Returns the hole that holds them.
    Block *add_idle(SizeClass size_class, Range range, BlockHeap::Joins joins, const MarkSet &work);

    /// Where blocks that are not small go. The pool chooses.
    std::atomic<SizeClass> usual_class{SizeClass::medium};
    /// Whether a stream calls this arena its own.
    std::atomic<bool> claimed{true};
    /// Set before it is used.
    bool is_traced = false;
    /// Whether it has ever asked the pool for memory. The pool's mutex guards it.
    bool has_asked = false;
    /// While `live_bytes` stays within this, the pool's live total is below its peak.
    std::atomic<uint64_t> allowance{0};

private:
    void merge(Block *freed) noexcept {
        if (freed != nullptr) {
            heaps_[freed->owner_tag].free(freed);
        }
    }
    Allocation make_live(Block *block, const Request &request, PendingWork &inherited_work) {
        spare_work_.pass_storage_to(inherited_work);
        if (!pending_.empty()) {
            pass_work_on(block, inherited_work);
        }
        block->requested = request.hidden ? 0 : request.size;
        block->label = request.hidden ? nullptr : request.label;
        block->counts_as = request.hidden ? 0 : 1;
        add_to_live(block->requested, block->counts_as);
        if (!held_owner_ && !request.hidden) [[unlikely]] {
            hold_owner();
        }
        return {this, block};
    }
    Allocation hand_out(SizeClass size_class, Block *block, const Request &request,
                        PendingWork &inherited_work);
    void add_to_live(uint64_t bytes, uint64_t blocks) noexcept {
        // Written under the lock; atomic only so that statistics can be read without it.
        live_bytes_.store(live_bytes() + bytes, std::memory_order_relaxed);
        live_blocks_.store(live_blocks() + blocks, std::memory_order_relaxed);
    }
    void check_heaps() noexcept;
    void trace_free(const Block &block) const noexcept;
    void pass_work_on(Block *block, PendingWork &inherited_work);
    bool keep_pending(Block *block, PendingWork &pending) noexcept;
    void hold_owner() noexcept;
    void let_go_if_unused(std::unique_lock<ArenaLock> &guard) noexcept;

    Recycled<ArenaLock> lock_;
    Reuse reuse_;
    uint32_t handles_ = 0;
    std::atomic<uint32_t> stream_number_{0};
    const std::weak_ptr<void> &owner_;
    std::shared_ptr<void> held_owner_;
    std::unique_ptr<UntrackedStream> untracked_stream_;
    std::atomic<uint64_t> live_bytes_{0};
    std::atomic<uint64_t> live_blocks_{0};
    /// Merged only at the next call, since programs often ask for the same size again at once.
    Block *last_freed_ = nullptr;
    PendingWork pending_;
    PendingWork spare_work_; // always empty: only its storage counts
    std::list<Block> entries_;
    std::array<Block *, size_classes.size()> held_back_{};
    std::array<BlockHeap, size_classes.size()> heaps_;
    uint64_t frees_until_check_ = 0;
};

} // namespace gpumem
