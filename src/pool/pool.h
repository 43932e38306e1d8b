// A cache of one kind of memory on one device.
#pragma once

#include "pool/arena_set.h"
#include "pool/backing.h"

#include <functional>

namespace gpumem {

class Pool {
public:
    static constexpr uint64_t no_limit = UINT64_MAX;

    /// `relieve_pressure` frees memory held elsewhere. It is called with no lock held.
    Pool(Device &device, MemoryKind kind, uint64_t limit, std::function<void()> relieve_pressure);

    ArenaSet &arenas() noexcept { return arenas_; }
    uint64_t limit() const noexcept { return limit_; }

    /// `heir` receives the work pending on the block. Free it with Arena::free.
    Allocation allocate(Arena &arena, const Request &request, PendingWork &heir);

    /// Waits for the work on freed memory, then releases down to `keep_bytes`.
    void trim(uint64_t keep_bytes);

    /// Bounds the idle memory of a pool that should not keep much. Can wait for the device.
    void shed_excess();

    MarkSet pending_marks();
    gpumem_pool_stats_t statistics();

private:
    Allocation allocate_slowly(Arena &arena, const Request &request, PendingWork &heir);
    Allocation allocate_or_grow(Arena &arena, const Request &request, PendingWork &heir);
    void release_idle(uint64_t keep_bytes);
    [[noreturn]] void fail_for_memory(const Request &request);

    Device &device_;
    MemoryKind kind_;
    uint64_t limit_;
    std::function<void()> relieve_pressure_;
    ArenaSet arenas_;

    std::mutex mutex_;                 // for growing and shrinking; a free never takes it
    std::unique_ptr<Backing> backing_; // chosen at the first allocation
};

} // namespace gpumem
