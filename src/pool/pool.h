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

class Pool {
public:
    Pool(Device &device, MemoryKind kind, PoolSettings settings, PressureRelief &relief);

    ArenaSet &arenas() noexcept { return arenas_; }
    MemoryKind kind() const noexcept { return kind_; }
    /// On its own memory: what outside memory leaves of the user's limit.
    uint64_t limit() const noexcept { return limit_; }
    uint64_t users_limit() const noexcept { return users_limit_; }
    bool is_slabs_only() const noexcept { return slabs_only_; }
    /// Not while it is over a limit that was lowered, nor when the diagnostics must see each block.
    bool allows_quick_path() const noexcept { return reserved_bytes_.reserved() <= quick_limit_; }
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

    /// Waits for the work on freed memory, and releases it down to `keep_bytes`.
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
    std::atomic<uint64_t> users_limit_;
    std::atomic<uint64_t> limit_;
    std::atomic<uint64_t> quick_limit_;
    bool slabs_only_;
    PressureRelief &relief_;
    ArenaSet arenas_;
    ReservedBytes reserved_bytes_;
    std::atomic<uint64_t> failures_{0};
    std::atomic<uint32_t> flags_{0};

    PoolMutex mutex_;
    Supplier supplier_;
};

} // namespace gpumem
