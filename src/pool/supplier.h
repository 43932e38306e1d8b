// Decides where the memory comes from for a request that its arena cannot serve.
#pragma once

#include "pool/hole_exchange.h"
#include "pool/pages.h"
#include "pool/slabs.h"

namespace gpumem {

struct PoolSettings {
    static constexpr uint64_t no_limit = UINT64_MAX;

    uint64_t limit = no_limit;
    bool slabs_only = false;
    /// Of device memory that names no stream. The CPU writes the other kinds at once, so they never
    /// inherit.
    Arena::Reuse reuse = Arena::Reuse::inheriting;
    /// Whether it is the user's device pool, which the trace and compute-sanitizer are told of.
    bool is_main = true;
};

/// The pool's mutex must be held.
class Supplier {
public:
    Supplier(Device &device, MemoryKind kind, const PoolSettings &settings, ArenaSet &arenas,
             ReservedBytes &reserved_bytes);

    /// Finds out, once, whether the pool can have pages.
    void start(uint64_t limit);
    /// For a region, which has no slabs, and the same kind of pages as the rest of its pool.
    void start_region(const VirtualMemory &memory, uint64_t limit);
    /// Null if it has not started, or has only slabs.
    Pages *pages() const noexcept { return pages_.get(); }
    Slabs &slabs() noexcept { return slabs_; }
    HoleExchange &exchange() noexcept { return exchange_; }

    /// Empty if there is no memory to be had without waiting for the GPU.
    Allocation allocate(RefillRequest refill);

    /// Says that a request had to wait for another thread's.
    void note_contention() noexcept { is_contended_ = true; }
    void reset_peaks() noexcept {
        needed_peak_ = forced_peak_ = 0;
        is_contended_ = false;
    }

private:
    uint64_t set_budget(RefillRequest &refill);
    Allocation take_idle(const RefillRequest &refill, bool seeks_best_fit,
                         HoleExchange::Left &left);
    uint64_t room_to_stay_independent(uint64_t limit);
    Allocation allocate_in_shortage(RefillRequest refill, uint64_t limit);
    Allocation take_own_or_spare(const RefillRequest &refill);
    Allocation supply(const RefillRequest &refill);
    Allocation or_supply(Allocation found, const RefillRequest &refill) {
        return found ? found : supply(refill);
    }

    Device &device_;
    MemoryKind kind_;
    PoolSettings settings_;
    ArenaSet &arenas_;
    ReservedBytes &reserved_bytes_;
    HoleExchange exchange_{arenas_};

    bool started_ = false;
    bool may_use_slabs_ = true;
    bool is_contended_ = false;
    uint64_t careful_refills_ = 0; // how many of the next refills gather all idle holes first
    uint64_t needed_peak_ = 0;     // the most that has been live or busy when it had to grow
    uint64_t forced_peak_ = 0;     // the most that it has had to hold with no idle page to move
    std::unique_ptr<Pages> pages_;
    Slabs slabs_; // beside pages, only for a request that the driver grants no pages for
};

} // namespace gpumem
