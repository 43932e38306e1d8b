// One stream's share of a pool: what the usual allocate and free touch, and nothing else.
#pragma once

#include "base/posted_list.h"
#include "base/recycled.h"
#include "order/pending_work.h"
#include "order/region_state.h"
#include "pool/lending.h"
#include "pool/request.h"
#include "stream/untracked_work.h"

#include <list>
#include <mutex>

namespace gpumem {

class Arena;
class Pool;

struct Allocation {
    Arena *arena = nullptr;
    Block *block = nullptr;

    explicit operator bool() const noexcept { return block != nullptr; }
};

/// A free block, and the heap that it is in. It is valid while its arena's lock is held.
struct HoleSite {
    SizeClass size_class;
    Block *hole;
};
using HoleSites = SmallVector<HoleSite, 32>;

/// What a pool knows of one of its arenas. The pool's mutex guards it.
struct ArenaStanding {
    enum class State : uint8_t {
        open,     // it serves a stream, or it is the common or the spare arena
        closed,   // its stream is gone, and may still be at work on its holes
        orphaned, // its holes have gone, but its live blocks must not pass to another stream
        dormant   // the next new stream gets it
    };

    State state = State::open;
    bool has_asked = false;   // for memory, since it was opened
    bool is_holder = false;   // whether it is listed among the arenas that own memory
    uint64_t piled_bytes = 0; // while closed: what its holes count as
    std::list<Arena *>::iterator place;

    /// If this is set, all its holes count as in use until a mark on that work has ended.
    std::shared_ptr<UntrackedWork> untracked_work;
    /// Holes that have been set aside for other arenas, and the mark that they wait for.
    std::vector<Block *> offered;
    MarkSet offer_work;
    Lending lending;
    /// The last refill for which the driver was asked about its work.
    uint64_t asked_in_refill = 0;
    /// The end of its tracked work when that was last found running, and the time of that.
    Mark found_running{};
    std::chrono::nanoseconds found_running_at{};
};

/// The work pending on freed bytes stays with those bytes, also when they pass to another arena.
class alignas(64) Arena {
public:
    enum class Reuse : bool {
        /// At once: the new owner inherits the pending work, and its own is queued behind it.
        inheriting,
        /// A freed block is held back until its work has ended, unless that is all the work of the
        /// arena's own stream.
        holding_back
    };

    /// What the arenas of one pool have in common.
    struct Shared {
        /// An arena keeps this alive while it has live blocks or open handles. That way a buffer
        /// holds its context with no counter shared between streams.
        std::weak_ptr<void> owner;
        bool is_traced = false;
        /// The arenas that have held a block back or have closed.
        PostedList<Arena> with_news;
        /// The arenas whose live bytes may differ from their allowance, beside the watched one.
        PostedList<Arena> &with_changed_totals;
        Pool &pool;
        /// Null unless the pool is a region's.
        RegionState *region;
        /// While it is, the arenas' live blocks are left out of the totals.
        std::atomic<bool> is_paused{false};
    };

    Arena(Reuse reuse, Shared &shared) : reuse_(reuse), shared_(shared) {}

    /// Gives it to a stream. `timeline` is null if that stream's work is not tracked.
    void open(Timeline *timeline) noexcept;
    /// Says that its stream is gone. Takes no lock but its own.
    void close() noexcept;

    /// For holding the context without a block.
    std::shared_ptr<void> owner() const noexcept { return shared_.owner.lock(); }

    Pool &pool() const noexcept { return shared_.pool; }
    RegionState *region() const noexcept { return region_; }
    /// Whether its region must give out no memory now.
    bool is_in_closed_region() const noexcept { return region_ != nullptr && region_->is_closed(); }
    bool is_paused() const noexcept { return shared_.is_paused; }
    /// Makes the totals count it again.
    void note_pause_or_resume() noexcept {
        const std::lock_guard guard(lock());
        change_live(0, 0);
    }

    ArenaLock &lock() const noexcept { return shortcut_->lock; }

    /// A way to the arena for a thread that keeps nothing alive. It outlasts the arena.
    struct Shortcut {
        ArenaLock lock;
        /// 0, or a handle of the arena's context or region whose free has yet to take the lock.
        uint64_t context_handle = 0;
        Arena *arena = nullptr; // valid while there is such a handle
    };
    Shortcut &shortcut() const noexcept { return *shortcut_; }
    /// The lock must be held. An open shortcut counts as a handle of the arena.
    void open_shortcut(uint64_t context_handle) noexcept;
    /// Does nothing unless it is open for that handle.
    void close_shortcut(uint64_t context_handle) noexcept;

    void add_handle() noexcept;
    void remove_handle() noexcept;

    /// Empty if nothing fits. `inherited_work` receives the work pending on the block.
    Allocation allocate(const Request &request, PendingWork &inherited_work,
                        bool in_shortage = false);

    /// `pending` is the block's work, by address. Makes no driver call, and needs no memory.
    void free(Block *block, PendingWork &pending) noexcept {
        if (is_traced_) [[unlikely]] {
            trace_free(*block);
        }
        std::unique_lock guard(lock());
        change_live(-block->requested, -uint64_t{block->counts_as});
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

    /// Blocks that are cut from hidden ones of the arena, and count in their place. Its user keeps
    /// the owner alive.
    class InnerHeap {
    public:
        explicit InnerHeap(Arena &arena);
        InnerHeap(const InnerHeap &) = delete;
        InnerHeap &operator=(const InnerHeap &) = delete;
        ~InnerHeap();

        Arena &arena() const noexcept { return arena_; }
        /// Call before `free`, without the lock.
        void trace_free(const Block &block) const noexcept {
            if (arena_.is_traced_) [[unlikely]] {
                arena_.trace_free(block);
            }
        }

        // These need the arena's lock.

        BlockHeap &heap() const noexcept { return *heap_; }
        /// For each block that has been taken from `heap`.
        void count(Block &block, const Request &request) noexcept {
            block.requested = request.size;
            block.label = request.label;
            block.counts_as = 1;
            arena_.add_to_live(request.size, 1);
        }
        /// Returns the hole that the block has become part of.
        Block *free(Block *block) noexcept {
            arena_.change_live(-block->requested, -uint64_t{1});
            return heap_->free(block);
        }

    private:
        Arena &arena_;
        std::list<BlockHeap>::iterator heap_;
    };

    /// For the trace: the stream that it now serves.
    void name_stream(std::string_view name) noexcept;
    /// The block may be another arena's. The lock must not be held.
    void trace_allocation(const Block &block) const noexcept;

    /// All the work pending on freed memory.
    MarkSet pending_marks();
    /// The end of its own stream's work, or for an arena with no tracked stream `pending_marks`.
    MarkSet last_marks();

    /// All its addresses: live, held back or free. Only the holder of the pool's mutex changes it.
    uint64_t owned_bytes() const noexcept { return owned_bytes_; }
    uint64_t live_bytes() const noexcept { return live_bytes_.load(std::memory_order_acquire); }
    uint64_t live_blocks() const noexcept { return live_blocks_.load(std::memory_order_relaxed); }

    // The functions from here on need the lock.

    /// The constant-time form of `allocate`, for an alignment that equals the granule.
    Allocation allocate_quickly(const Request &request, PendingWork &inherited_work) {
        Block *block = std::exchange(last_freed_, nullptr);
        if (block == nullptr || block->size != request.block_size() ||
            (request.granule != BlockHeap::granule &&
             (block->address & (request.granule - 1)) != 0)) {
            merge(block);
            const uint8_t size_class = request.is_small() ? 0 : 1;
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
    const std::list<BlockHeap> &inner_heaps() const noexcept { return inner_heaps_; }
    PendingWork &pending() noexcept { return pending_; }

    /// Empty if the hole is too small.
    Allocation allocate_in(SizeClass size_class, Block *hole, const Request &request,
                           PendingWork &inherited_work);

    /// Takes addresses out of a hole, and adds their tracked work to `work`.
    void take_idle(SizeClass size_class, Block *hole, Range range, MarkSet &work);

    /// Adds addresses that `work` is pending on. Returns the hole that holds them.
    Block *add_idle(SizeClass size_class, Range range, BlockHeap::Joins joins, const MarkSet &work);

    struct Heap {
        Arena &arena;
        SizeClass size_class;
    };
    /// Moves a part of a hole, with its work and `more_work`, to a heap whose lock is held too.
    /// Returns the hole that holds it there. If this throws, the addresses have not moved.
    Block *give_idle(SizeClass size_class, Block *hole, Range range, Heap to,
                     const MarkSet &more_work = {});

    /// Makes a whole hole a block that is neither live nor free, until `put_back`.
    Block *set_aside(SizeClass size_class, Block *hole);
    /// Frees a block that was set aside or held back. Returns the hole that holds it.
    Block *put_back(Block *block) noexcept { return heap(class_of(*block)).free(block); }
    static SizeClass class_of(const Block &block) noexcept {
        return static_cast<SizeClass>(block.owner_tag);
    }

    /// What has happened since the pool last asked.
    struct News {
        Block *held_back = nullptr; // a list, through `next_in_list`
        bool has_closed = false;
    };
    News take_news() noexcept;
    void hold_back(Block *block) noexcept;

    ArenaStanding standing;

    // These are for LiveTotals.
    /// While `live_bytes` stays within this, the pool's live total is below its peak.
    std::atomic<uint64_t> allowance{0};
    uint64_t counted_blocks = 0;
    std::atomic<bool> was_active{false}; // it has freed or taken room since the pool last looked
    /// While this is set, the totals count it again whether or not it has been posted.
    std::atomic<bool> is_watched{false};
    PostedList<Arena>::Link totals_link{*this};

    // These are for finding the arena of a raw stream, and any stream's in a region.
    std::atomic<uint64_t> stream_key{0};
    std::atomic<uint64_t> stream_id{0};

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
        // Written under the lock, and read without it. Whoever sees the new bytes must see the new
        // count too, since only the bytes tell the totals that they are out of date.
        live_blocks_.store(live_blocks() + blocks, std::memory_order_relaxed);
        live_bytes_.store(live_bytes() + bytes, std::memory_order_release);
    }
    /// For any change but an allocation, which LiveTotals hears of through `note_growth`.
    void change_live(uint64_t bytes, uint64_t blocks) noexcept {
        add_to_live(bytes, blocks);
        if (!totals_link.is_posted() && !is_watched.load(std::memory_order_relaxed)) [[unlikely]] {
            shared_.with_changed_totals.post(totals_link);
        }
    }
    void check_heaps() noexcept;
    void trace_free(const Block &block) const noexcept;
    void pass_work_on(Block *block, PendingWork &inherited_work);
    bool keep_pending(Block *block, PendingWork &pending) noexcept;
    void hold_owner() noexcept;
    void let_go_if_unused(std::unique_lock<ArenaLock> &guard) noexcept;

    Recycled<Shortcut> shortcut_;
    Reuse reuse_;
    Shared &shared_;
    bool is_traced_ = shared_.is_traced;
    bool has_untracked_holes_ = false; // whether work that `pending_` lacks may be on them
    uint32_t handles_ = 0;
    std::atomic<uint32_t> stream_number_{0};
    std::shared_ptr<void> held_owner_;
    Timeline *timeline_ = nullptr;
    std::atomic<uint64_t> live_bytes_{0};
    std::atomic<uint64_t> live_blocks_{0};
    /// Merged only at the next call, since programs often ask for the same size again at once.
    Block *last_freed_ = nullptr;
    PendingWork pending_;
    PendingWork spare_work_; // always empty: only its storage counts
    std::list<Block> entries_;
    std::list<BlockHeap> inner_heaps_;
    News news_;
    PostedList<Arena>::Link news_link_{*this};
    uint64_t owned_bytes_ = 0;
    std::array<BlockHeap, size_classes.size()> heaps_;
    uint64_t frees_until_check_ = 0;
    RegionState *region_ = shared_.region;
};

} // namespace gpumem
