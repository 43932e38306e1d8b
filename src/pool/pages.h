// A pool's memory as physical pages, which move between arenas and addresses while idle.
#pragma once

#include "pool/page_store.h"

namespace gpumem {

/// The pool's mutex must be held.
class Pages {
public:
    /// Null if the device cannot map that kind of memory, or the driver grants no addresses.
    static std::unique_ptr<Pages> start(Device &device, MemoryKind kind, ArenaSet &arenas,
                                        ReservedBytes &reserved_bytes);

    Pages(VirtualMemory memory, ArenaSet &arenas, ReservedBytes &reserved_bytes);

    const VirtualMemory &memory() const noexcept { return memory_; }
    uint64_t page_size(SizeClass size_class) noexcept {
        return store(size_class).map().page_size();
    }

    struct Outcome {
        Allocation allocation;
        bool lacked_addresses = false;
    };

    /// Lines up idle and new pages into a hole, and allocates from it. Never waits for the GPU.
    Outcome supply(const RefillRequest &refill);

    /// Takes up to `bytes` of idle pages out of the arenas, for `release_loose`, and adds the work
    /// that must end first to `work`. Until then they can still be supplied.
    /// False if none is loose.
    bool loosen(uint64_t bytes, MarkSet &work);
    void release_loose(uint64_t bytes);

    void collect_loose_work(MarkSet &out) const;

    void add_peer(CUdevice peer);

    /// The pages under a live block. Empty if it lies in a slab.
    std::vector<MappedPage> pages_under(Range range);
    std::optional<MappedPage> page_at(uint64_t address);

private:
    struct Site {
        Arena *arena;
        SizeClass size_class;
        Block *hole;
    };
    struct Holes {
        std::vector<PageMap::Hole> list;
        std::vector<Site> sites;
    };

    PageStore &store(SizeClass size_class) noexcept {
        return stores_[size_class == SizeClass::large ? 1 : 0];
    }
    Holes find_holes(SizeClass size_class, const LockedArenas::List &arenas, const Arena *own);
    std::optional<PageMap::Plan> plan_and_take(const RefillRequest &refill, uint64_t welcome_bytes,
                                               uint64_t allowed_bytes);
    uint64_t loosen(SizeClass size_class, uint64_t bytes, bool ended_only);
    uint64_t release_other_class(SizeClass size_class, uint64_t bytes);
    bool reserve(SizeClass size_class, uint64_t needed);

    VirtualMemory memory_;
    ArenaSet &arenas_;
    ReservedBytes &reserved_bytes_;
    std::array<PageStore, 2> stores_; // small pages, large pages
};

} // namespace gpumem
