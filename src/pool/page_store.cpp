#include "pool/page_store.h"

namespace gpumem {

PageStore::~PageStore() {
    // Each page goes when its last mapping does.
    map_.for_each_page([this](PageMap::PageId page) {
        if (handles_[page] != absent) {
            memory_.release(handles_[page]);
        }
    });
    map_.for_each_mapping([this](uint64_t address, PageMap::PageId) { unmap(address); });
    for (const Range reservation : reservations_) {
        memory_.unreserve(reservation);
    }
}

bool PageStore::reserve(uint64_t wanted, uint64_t least) {
    reservations_.reserve(reservations_.size() + 1);
    const Range range = memory_.reserve_up_to(wanted, least, map_.page_size());
    if (range.empty()) {
        return false;
    }
    reservations_.push_back(range);
    map_.add_region(range);
    return true;
}

uint64_t PageStore::reserved_addresses() const noexcept {
    uint64_t bytes = 0;
    for (const Range reservation : reservations_) {
        bytes += reservation.size();
    }
    return bytes;
}

PageStore::IdlePageCollector::IdlePageCollector(PageStore &store, Arena &arena)
    : store_(store), arena_(arena) {
    if (UntrackedWork *work = arena.standing.untracked_work.get()) {
        permit_ = work->permit_marking();
        can_take_own_ = permit_ && !work->has_too_many_marks();
    }
}

void PageStore::IdlePageCollector::take(Arena &source, HoleSite site, Range pages, MarkSet &work) {
    if (!has_opened_epoch_) {
        store_.open_epochs_.emplace_back();
        ++store_.last_epoch_;
        has_opened_epoch_ = true;
    }
    has_taken_own_ = has_taken_own_ || &source == &arena_;
    source.pending().collect(pages, Access::write, work);
    source.pending().collect(pages, Access::write, store_.loose_work_);
    source.take_idle(site.size_class, site.hole, pages, store_.open_epochs_.back());
    store_.map_.loosen(pages, store_.last_epoch_);
}

PageStore::IdlePageCollector::~IdlePageCollector() {
    if constexpr (has_checks) {
        store_.map_.check_invariants(); // A broken map ends the process.
    }
    // Only now is it sure that a mark comes after every free of those pages.
    if (UntrackedWork *work = arena_.standing.untracked_work.get();
        work != nullptr && has_taken_own_) {
        try {
            work->mark(store_.open_epochs_.back());
            store_.loose_work_.add(store_.open_epochs_.back());
        } catch (...) {
            deferring_errors([&] {
                try {
                    work->wait();
                } catch (const Error &error) {
                    if (!error.is_fatal()) {
                        work->mark_after_failure(store_.open_epochs_.back());
                        store_.loose_work_.add(store_.open_epochs_.back());
                    }
                    throw;
                }
            });
        }
    }
}

void PageStore::notice_ended_work() noexcept {
    while (!open_epochs_.empty() && open_epochs_.front().have_ended()) {
        open_epochs_.pop_front();
    }
    map_.end_epoch(last_epoch_ - open_epochs_.size());
    if (map_.loose_count() == 0) {
        loose_work_.clear();
    }
}

bool PageStore::create_pages(PageMap::Plan &plan) {
    for (PageMap::PageId &page : plan.pages) {
        if (page != PageMap::no_page) {
            continue;
        }
        handles_.resize(std::max<size_t>(handles_.size(), map_.page_count() + 1));
        const std::optional<VirtualMemory::Page> handle = memory_.create(map_.page_size());
        if (!handle) {
            return false;
        }
        try {
            page = map_.add_page();
        } catch (...) {
            memory_.release(*handle);
            throw;
        }
        handles_[page] = *handle;
        reserved_bytes_.note_reserved(map_.page_size());
    }
    return true;
}

bool PageStore::map_window(const PageMap::Plan &plan) {
    const uint64_t page_size = map_.page_size();
    uint64_t mapped_pages = 0;
    Range run{plan.window.begin, plan.window.begin};
    for (const PageMap::PageId page : plan.pages) {
        if (map_.page_at(run.end) != page) {
            run.end += page_size;
            ++mapped_pages;
        } else if (map_run(plan, run)) {
            run = {run.end + page_size, run.end + page_size};
        } else {
            return false;
        }
    }
    reserved_bytes_.note_remapped((mapped_pages - plan.new_pages) * page_size);
    return map_run(plan, run);
}

/// A slot that has a page can always be accessed, so a failure unmaps the whole run.
bool PageStore::map_run(const PageMap::Plan &plan, Range run) {
    const uint64_t page_size = map_.page_size();
    const auto unmap_run = [&] {
        for (uint64_t address = run.begin; address < run.end; address += page_size) {
            unmap(address);
        }
    };
    unmap_run();
    bool mapped = true;
    try {
        for (uint64_t address = run.begin; mapped && address < run.end; address += page_size) {
            const PageMap::PageId page = plan.pages[(address - plan.window.begin) / page_size];
            mapped = memory_.map({address, address + page_size}, handles_[page]);
            map_.set_page_at(address, mapped ? page : PageMap::no_page);
        }
        mapped = mapped && (run.empty() || memory_.grant_access(run));
    } catch (...) {
        unmap_run();
        throw;
    }
    if (!mapped) {
        unmap_run();
    }
    return mapped;
}

void PageStore::release_loose(uint64_t bytes) {
    if (bytes == 0 || map_.loose_count() == 0 || !loose_work_.have_ended()) {
        return;
    }
    // A page's work follows it from home to home, so none is left on any of its aliases either.
    std::vector<PageMap::PageId> pages = map_.loose_pages();
    pages.resize(std::min<uint64_t>(pages.size(), (bytes - 1) / map_.page_size() + 1));
    map_.for_each_mapping([&](uint64_t address, PageMap::PageId page) {
        if (std::binary_search(pages.begin(), pages.end(), page)) {
            unmap(address);
        }
    });
    for (const PageMap::PageId page : pages) {
        release(page);
    }
}

/// It is loose, and mapped nowhere.
void PageStore::release(PageMap::PageId page) noexcept {
    if (handles_[page] == absent) {
        --absent_count_;
    } else {
        memory_.release(handles_[page]);
        reserved_bytes_.note_released(map_.page_size());
    }
    map_.remove_page(page);
}

void PageStore::keep_only_homes() {
    const std::vector<PageMap::PageId> loose = map_.loose_pages();
    map_.for_each_mapping([this](uint64_t address, PageMap::PageId) {
        if (!map_.is_home(address)) {
            unmap(address);
        }
    });
    for (const PageMap::PageId page : loose) {
        release(page);
    }
}

void PageStore::list_present_runs(std::vector<Range> &out) const {
    if (absent_count_ == 0) {
        map_.list_runs(out);
        return;
    }
    map_.for_each_mapping([&](uint64_t address, PageMap::PageId) {
        if (is_present(address)) {
            out.push_back({address, address + map_.page_size()});
        }
    });
}

void PageStore::remove_from_driver(Range run) noexcept {
    for (uint64_t address = run.begin; address < run.end; address += map_.page_size()) {
        if (is_present(address)) {
            memory_.unmap({address, address + map_.page_size()});
            memory_.release(std::exchange(handles_[map_.page_at(address)], absent));
            ++absent_count_;
        }
    }
}

bool PageStore::restore_in_driver(Range run) {
    for (uint64_t address = run.begin; address < run.end; address += map_.page_size()) {
        const std::optional<VirtualMemory::Page> handle = memory_.create(map_.page_size());
        if (!handle) {
            return false;
        }
        bool is_mapped = false;
        try {
            is_mapped = memory_.map({address, address + map_.page_size()}, *handle);
        } catch (...) {
            memory_.release(*handle);
            throw;
        }
        if (!is_mapped) {
            memory_.release(*handle);
            return false;
        }
        handles_[map_.page_at(address)] = *handle;
        --absent_count_;
    }
    return memory_.grant_access(run);
}

void PageStore::grant_again() {
    map_.for_each_mapping([this](uint64_t address, PageMap::PageId) {
        if (is_present(address) && !memory_.grant_access({address, address + map_.page_size()})) {
            fail(GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY, "the peer has no memory for its page tables");
        }
    });
}

void PageStore::unmap(uint64_t address) noexcept {
    if (map_.page_at(address) != PageMap::no_page) {
        if (is_present(address)) {
            memory_.unmap({address, address + map_.page_size()});
        }
        map_.set_page_at(address, PageMap::no_page);
    }
}

} // namespace gpumem
