// The physical pages of one size, their mappings, and the work that may still reach them.
#pragma once

#include "placement/page_map.h"
#include "pool/refill_request.h"
#include "pool/virtual_memory.h"

#include <list>

namespace gpumem {

/// Does in the driver what the PageMap plans. The pool's mutex must be held.
class PageStore {
public:
    PageStore(VirtualMemory &memory, ReservedBytes &reserved_bytes, uint64_t page_size) noexcept
        : memory_(memory), reserved_bytes_(reserved_bytes), map_(page_size) {}
    PageStore(const PageStore &) = delete;
    PageStore &operator=(const PageStore &) = delete;
    /// Gives everything back. No work may be pending.
    ~PageStore();

    PageMap &map() noexcept { return map_; }
    uint64_t loose_bytes() const noexcept { return map_.loose_count() * map_.page_size(); }
    VirtualMemory::Page page_at(uint64_t address) const noexcept {
        return handles_[map_.page_at(address)];
    }

    uint64_t reserved_addresses() const noexcept;

    /// Reserves `wanted` more bytes of addresses, or if refused fewer, down to `least`.
    bool reserve(uint64_t wanted, uint64_t least);

    /// One taking of pages out of an arena and the spare one. It must outlive their locks.
    class IdlePageCollector {
    public:
        /// Asks the driver whether the arena's holes can be taken.
        IdlePageCollector(PageStore &store, Arena &arena);
        IdlePageCollector(const IdlePageCollector &) = delete;
        IdlePageCollector &operator=(const IdlePageCollector &) = delete;
        ~IdlePageCollector();

        bool can_take_own() const noexcept { return can_take_own_; }
        /// Adds the tracked work on the pages to `work`.
        void take(Arena &source, HoleSite site, Range pages, MarkSet &work);

    private:
        PageStore &store_;
        Arena &arena_;
        UntrackedWork::Permit permit_;
        bool can_take_own_ = true;
        bool has_opened_epoch_ = false;
        bool has_taken_own_ = false;
    };

    /// What is pending on the loose pages.
    const MarkSet &loose_work() const noexcept { return loose_work_; }

    /// Lets the map reuse the addresses that no work can reach any more. Asks the driver.
    void notice_ended_work() noexcept;

    /// Fills in the plan's new pages, which are loose. False if the driver has no more.
    bool create_pages(PageMap::Plan &plan);

    /// Maps the plan's pages, which are all loose. False if the driver has no memory for that.
    bool map_window(const PageMap::Plan &plan);

    /// Gives back up to `bytes` of loose pages, rounded up, if their work has ended.
    void release_loose(uint64_t bytes);

    /// After the set of devices that may access the memory has grown.
    void grant_again();

    // These are for a region. While it is paused, the map keeps its pages and the driver has none.

    /// Gives back the loose pages and unmaps the aliases. No work may be pending.
    void keep_only_homes();
    bool is_present(uint64_t address) const noexcept { return page_at(address) != absent; }
    uint64_t present_bytes() const noexcept {
        return (map_.page_count() - absent_count_) * map_.page_size();
    }
    /// As PageMap::list_runs.
    void list_present_runs(std::vector<Range> &out) const;
    /// Gives back the present pages of a run of homes. The caller keeps the count of reserved
    /// bytes.
    void remove_from_driver(Range run) noexcept;
    /// Makes absent pages present. If the driver has no more, this gives false, and some may be.
    bool restore_in_driver(Range run);

private:
    static constexpr VirtualMemory::Page absent = 0;

    void release(PageMap::PageId page) noexcept;
    bool map_run(const PageMap::Plan &plan, Range run);
    void unmap(uint64_t address) noexcept;

    VirtualMemory &memory_;
    ReservedBytes &reserved_bytes_;
    PageMap map_;
    std::vector<Range> reservations_;
    std::vector<VirtualMemory::Page> handles_; // by PageId
    uint64_t absent_count_ = 0;

    MarkSet loose_work_;
    uint64_t last_epoch_ = 0;
    std::list<MarkSet> open_epochs_; // each collection's work on its old addresses, oldest first
};

} // namespace gpumem
