// A cache of one kind of memory on one device.
#pragma once

#include "pool/supplier.h"

#include <functional>

namespace gpumem {

class Pool;

/// What a pool can do when it is short of memory. All are called with no lock held.
class PressureRelief {
public:
    /// Keeps the search for memory from ruining a capture on the stream that asks.
    virtual Captures::Ticket notice_capture_on(CUstream stream) = 0;
    /// Frees what is cached outside the pool and competes with it.
    virtual void release_elsewhere(const Pool &needy) = 0;
    /// Frees the blocks of the pool that are held only until the device is idle.
    virtual void release_retired() = 0;
    /// False if there is nobody to ask.
    virtual bool ask_user(MemoryKind kind, uint64_t size) = 0;

protected:
    ~PressureRelief() = default;
};

/// A region's memory is a pool too, and a part of the device pool. The parts have arenas and pages
/// of their own. They share the mutex, the limit and the figures, so the functions that set or read
/// those mean the same on each.
class Pool {
public:
    Pool(Device &device, MemoryKind kind, PoolSettings settings, PressureRelief &relief);
    /// A region's part of `whole`, which lists it for good. Throws UNSUPPORTED if that has no
    /// pages.
    Pool(Pool &whole, RegionState &region);

    /// Visits the pool itself and the parts of its regions. Needs no lock.
    template <typename Visitor>
    void for_each_part(Visitor &&visit) {
        for (Pool *part = &whole_; part != nullptr; part = part->next_part_) {
            visit(*part);
        }
    }
    /// Null unless this is a region's part.
    RegionState *region() noexcept { return arenas_.common().region(); }
    /// The region's part whose addresses include that one, or null.
    Pool *region_part_at(uint64_t address);

    ArenaSet &arenas() noexcept { return arenas_; }
    MemoryKind kind() const noexcept { return kind_; }
    /// On its own memory: what outside memory leaves of the user's limit.
    uint64_t limit() const noexcept { return account_.limit; }
    uint64_t users_limit() const noexcept { return account_.users_limit; }
    bool is_slabs_only() const noexcept { return slabs_only_; }
    /// Not while it is over a limit that was lowered, nor when the diagnostics must see each block.
    /// Not for a region's part to answer.
    bool allows_quick_path() const noexcept {
        return own_account_.reserved_bytes.reserved() <= own_account_.quick_limit;
    }
    uint64_t reserved_bytes() const noexcept { return reserved_bytes_.reserved(); }
    void set_limit(uint64_t limit);

    /// Memory that another allocator supplies. It counts in the statistics and narrows the limit,
    /// and the pool's other figures, such as `reserved_bytes`, leave it out.
    uint64_t outside_bytes() const noexcept { return reserved_bytes_.outside(); }
    /// Can wait as a trim does.
    void add_outside(uint64_t bytes);
    void remove_outside(uint64_t bytes);

    /// An arena for a new stream, whose work is either on `timeline` or untracked. Give it back
    /// with Arena::close.
    Arena &open_arena(Timeline *timeline, std::shared_ptr<UntrackedWork> untracked_work = nullptr);

    /// `inherited_work` receives the work pending on the block. Free it with Arena::free.
    Allocation allocate(Arena &arena, const Request &request, PendingWork &inherited_work);

    /// Waits for the work on freed memory, and releases it down to `keep_bytes`: this part's
    /// first, and then the others'.
    void trim(uint64_t keep_bytes);

    /// Returns once no other thread is in the middle of taking idle memory from an arena.
    void wait_for_refills() { const std::lock_guard lock(mutex_); }

    /// Bounds the idle memory of a pool that should not keep much. Can wait for the device.
    void trim_idle_managed();

    /// Adds the tracked work on all its freed memory.
    void collect_pending_work(MarkSet &out);

    /// Runs `visit(Pages *)` with the pool's mutex held. Null means that the pool has only slabs.
    template <typename Visitor>
    auto with_pages(Visitor &&visit) {
        const std::lock_guard lock(mutex_);
        start();
        return visit(supplier_.pages());
    }

    /// False if no page is mapped at `address`. The page stays during the visit. Makes no driver
    /// call.
    bool visit_page_at(uint64_t address, const PageVisitor &visit);

    /// The addresses behind `reserved_bytes`, in order. Makes no driver call.
    std::vector<Range> reserved_ranges();

    gpumem_pool_stats_t statistics();
    void reset_peaks();

private:
    friend class PausedPages;

    /// What the parts share.
    struct Account {
        Account(uint64_t first_limit, bool is_traced) noexcept;

        std::atomic<uint64_t> users_limit;
        std::atomic<uint64_t> limit;
        std::atomic<uint64_t> quick_limit;
        ReservedBytes reserved_bytes;
        std::atomic<uint64_t> failures{0};
        PoolMutex mutex;
    };

    void trim_part(uint64_t keep_bytes);
    void start();
    void update_limit() noexcept;
    void set_outside(uint64_t bytes) noexcept;
    bool try_adding_outside(uint64_t bytes);
    void reclaim_held_back();
    void reclaim_behind_device_wait(const Arena &asking);
    uint64_t excess_over(uint64_t keep_bytes) const noexcept;
    void release_idle(uint64_t keep_bytes, std::unique_lock<PoolMutex> &lock);
    Allocation allocate_with_relief(Arena &arena, const Request &request,
                                    PendingWork &inherited_work);
    Allocation find_or_make(Arena &arena, const Request &request, PendingWork &inherited_work,
                            bool may_wait_for_device = false);
    [[noreturn]] void fail_for_memory(const Request &request);

    Device &device_;
    MemoryKind kind_;
    Pool &whole_;
    std::atomic<Pool *> next_part_{nullptr};
    Account own_account_; // unused in a region's part
    Account &account_ = whole_.own_account_;
    bool slabs_only_;
    PressureRelief &relief_;
    ArenaSet arenas_;
    ReservedBytes &reserved_bytes_ = account_.reserved_bytes;
    std::atomic<uint32_t> flags_{0};

    PoolMutex &mutex_ = account_.mutex;
    /// While a pause or a resume is copying, even pages that have become idle must stay.
    bool keeps_idle_pages_ = false;
    Supplier supplier_;
};

} // namespace gpumem
