// A pool's memory as physical pages, which move between arenas and addresses while idle.
#pragma once

#include "pool/page_store.h"

namespace gpumem {

/// The pool's mutex must be held.
class Pages {
public:
    /// Null if the device cannot map that kind of memory, or the driver grants no addresses.
    /// Addresses are reserved for a pool of `expected_bytes` at first, and more as they are needed.
    static std::unique_ptr<Pages> start(Device &device, MemoryKind kind, ArenaSet &arenas,
                                        ReservedBytes &reserved_bytes, uint64_t expected_bytes);

    Pages(VirtualMemory memory, ArenaSet &arenas, ReservedBytes &reserved_bytes,
          uint64_t expected_bytes);

    const VirtualMemory &memory() const noexcept { return memory_; }
    /// Of `page_sizes[index]`, on this device.
    uint64_t page_size(size_t index) noexcept { return stores_[index].map().page_size(); }

    struct Outcome {
        Allocation allocation;
        /// The driver has refused addresses or host pages, and may still grant a slab.
        bool wants_slab = false;
    };

    /// Lines up new pages, and idle ones of the asking arena and the spare one, into a hole, and
    /// allocates from it. Never waits for the GPU.
    Outcome supply(const RefillRequest &refill);

    /// Takes up to `bytes` of idle pages out of the common and spare arenas, for `release_loose`,
    /// and adds the work that must end first to `work`. Until then they can still be supplied.
    /// False if none is loose.
    bool loosen(uint64_t bytes, MarkSet &work);
    void release_loose(uint64_t bytes);

    void collect_loose_work(MarkSet &out) const;

    /// The runs of adjacent pages, in the order of their addresses.
    std::vector<Range> list_runs();

    void add_peer(CUdevice peer);

    /// The pages under a live block. Empty if it lies in a slab.
    std::vector<MappedPage> pages_under(Range range);
    std::optional<MappedPage> page_at(uint64_t address);

    bool knows_free_bytes() const noexcept { return knows_free_bytes_; }
    /// For pausing, which works on each size by itself.
    std::span<PageStore> stores() noexcept { return stores_; }

private:
    struct Site {
        Arena *arena;
        HoleSite hole;
    };
    struct Holes {
        std::vector<PageMap::Hole> list;
        std::vector<Site> sites;
        uint64_t page_bytes = 0; // in whole pages
    };
    struct Attempt {
        const RefillRequest &refill;
        PageStore &store;
        SizeClass size_class;
        uint64_t welcome_bytes = 0;
        uint64_t allowed_bytes = 0;
    };

    bool has_several_streams() const noexcept { return arenas_.asking_count() > 1; }
    Allocation take_busy_huge_hole(const RefillRequest &refill);
    size_t preferred_store(const RefillRequest &refill) const noexcept;
    size_t store_with_idle_pages(const RefillRequest &refill, size_t preferred);
    Outcome supply_from(const RefillRequest &refill, size_t store_index);
    std::optional<PageMap::Plan> plan_and_take(const Attempt &attempt, MarkSet &work);
    Allocation allocate_in_window(const Attempt &attempt, const PageMap::Plan &plan,
                                  const MarkSet &work);
    Holes find_holes(PageStore &store, Arena *own, std::optional<SizeClass> extended,
                     uint64_t enough_bytes);
    void cut_spare_holes(Holes &holes, uint64_t page_size, uint64_t bytes) const noexcept;
    uint64_t loosen(PageStore &store, Arena &arena, uint64_t bytes, bool ended_only);
    uint64_t release_other_sizes(const Attempt &attempt, uint64_t bytes);
    bool reserve(PageStore &store, uint64_t needed);

    VirtualMemory memory_;
    ArenaSet &arenas_;
    ReservedBytes &reserved_bytes_;
    uint64_t expected_bytes_;
    /// An integrated GPU can have more than the driver says is free, since the host drops caches.
    bool knows_free_bytes_;
    /// Whether huge pages have gone back for the sake of smaller blocks since the pool was empty.
    /// The same memory then serves blocks of both sizes in turn, which only one page size allows.
    bool has_traded_huge_pages_ = false;
    std::array<PageStore, page_sizes.size()> stores_;
};

} // namespace gpumem
