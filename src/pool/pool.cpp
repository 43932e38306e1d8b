#include "pool/pool.h"

#include "base/diagnostics.h"
#include "pool/snapshot.h"

namespace gpumem {
namespace {

/// Idle managed memory can sit on the device, where the device pool's limit does not count it.
constexpr uint64_t most_idle_managed = 256 * mebibyte;

PoolSettings settings_for(MemoryKind kind, PoolSettings settings) noexcept {
    settings.reuse = kind == MemoryKind::device ? settings.reuse : Arena::Reuse::holding_back;
    return settings;
}

} // namespace

Pool::Account::Account(uint64_t first_limit, bool is_traced) noexcept
    : users_limit(first_limit), limit(first_limit),
      quick_limit(diagnostics.watches() ? 0 : first_limit), reserved_bytes(is_traced) {}

Pool::Pool(Device &device, MemoryKind kind, PoolSettings settings, PressureRelief &relief)
    : device_(device), kind_(kind), whole_(*this),
      own_account_(settings.limit, settings.is_main && diagnostics.traces),
      slabs_only_(settings.slabs_only), relief_(relief),
      arenas_(*this, settings_for(kind, settings).reuse, settings.is_main && diagnostics.traces),
      supplier_(device, kind, settings_for(kind, settings), arenas_, reserved_bytes_) {}

Pool::Pool(Pool &whole, RegionState &region)
    : device_(whole.device_), kind_(whole.kind_), whole_(whole), own_account_(0, false),
      slabs_only_(false), relief_(whole.relief_), arenas_(*this, whole.arenas_, region),
      supplier_(device_, kind_, {}, arenas_, reserved_bytes_) {
    // In one step, so that a new peer is either among the grants or finds this part listed.
    whole.with_pages([&](const Pages *pages) {
        if (pages == nullptr) {
            fail(GPUMEM_ERROR_UNSUPPORTED, "a pool of slabs cannot have regions, since only mapped "
                                           "pages can come back at the same addresses");
        }
        supplier_.start_region(pages->memory(), users_limit());
        next_part_ = whole.next_part_.load();
        whole.next_part_ = this;
    });
}

Pool *Pool::region_part_at(uint64_t address) {
    if (whole_.next_part_ == nullptr) {
        return nullptr;
    }
    const std::lock_guard lock(mutex_);
    for (Pool *part = whole_.next_part_; part != nullptr; part = part->next_part_) {
        for (PageStore &store : part->supplier_.pages()->stores()) {
            if (store.map().contains(address)) {
                return part;
            }
        }
    }
    return nullptr;
}

Arena &Pool::open_arena(Timeline *timeline, std::shared_ptr<UntrackedWork> untracked_work) {
    const std::lock_guard lock(mutex_);
    const HoleExchange::Refill visit(supplier_.exchange());
    supplier_.exchange().refresh();
    return arenas_.open(timeline, std::move(untracked_work));
}

Allocation Pool::allocate(Arena &arena, const Request &request, PendingWork &inherited_work) {
    if (region() != nullptr) {
        region()->require_open(request.label);
    }
    if (request.size >= Request::size_limit) {
        fail_for_memory(request);
    }
    Captures::Ticket capture;
    if (reserved_bytes_.reserved() > account_.limit) [[unlikely]] {
        capture = relief_.notice_capture_on(request.exposed_stream);
        trim(account_.limit);
    }
    Allocation allocation = arena.allocate(request, inherited_work);
    if (!allocation) {
        capture = relief_.notice_capture_on(request.exposed_stream);
        trim_idle_managed();
        allocation = allocate_with_relief(arena, request, inherited_work);
    }
    if (!allocation && !request.is_optional && relief_.ask_user(kind_, request.size_needed())) {
        allocation = allocate_with_relief(arena, request, inherited_work);
    }
    if (!allocation) {
        fail_for_memory(request);
    }
    arenas_.note_growth(arena);
    arena.trace_allocation(*allocation.block);
    return allocation;
}

Allocation Pool::allocate_with_relief(Arena &arena, const Request &request,
                                      PendingWork &inherited_work) {
    if (request.size_needed() > std::min<uint64_t>(account_.limit, kind_ == MemoryKind::device
                                                                       ? device_.total_bytes()
                                                                       : UINT64_MAX)) {
        return {};
    }
    const bool is_old_driver = device_.driver().cuCtxRecordEvent == nullptr;
    Allocation allocation = find_or_make(arena, request, inherited_work, is_old_driver);
    if (!allocation) {
        reclaim_behind_device_wait(arena);
        relief_.release_retired();
        reclaim_held_back();
        allocation = find_or_make(arena, request, inherited_work);
    }
    if (!allocation) {
        trim(0);
        allocation = find_or_make(arena, request, inherited_work);
    }
    // This can wait for the whole device, and is no help against the pool's own limit.
    if (!allocation && request.size <= reserved_bytes_.room_below(account_.limit)) {
        relief_.release_elsewhere(whole_);
        allocation = find_or_make(arena, request, inherited_work);
    }
    if (!allocation) {
        trim(0); // the pages that a failed attempt has created
    }
    return allocation;
}

void Pool::reclaim_held_back() {
    std::unique_lock lock(mutex_);
    HoleExchange &exchange = supplier_.exchange();
    exchange.refresh();
    MarkSet work;
    exchange.held_back().collect_work(work);
    lock.unlock();
    work.wait_until_ended(Deadline::interruptible());
    lock.lock();
    exchange.held_back().free_ended(SIZE_MAX);
}

void Pool::reclaim_behind_device_wait(const Arena &asking) {
    std::unique_lock lock(mutex_);
    HoleExchange::Gathered gathered;
    supplier_.exchange().offer_behind_device_wait(asking, gathered);
    if (!gathered.marks.empty()) {
        lock.unlock();
        gathered.marks.wait_until_ended(Deadline::interruptible());
        gathered.permit = {};
        lock.lock();
        supplier_.exchange().collect_ended_offers();
    }
}

/// Never waits for the GPU.
Allocation Pool::find_or_make(Arena &arena, const Request &request, PendingWork &inherited_work,
                              bool may_wait_for_device) {
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) {
        lock.lock();
        supplier_.note_contention();
    }
    if (region() != nullptr) { // Under the mutex, so that a region never grows once it is closed.
        region()->require_open(request.label);
    }
    start();
    return supplier_.allocate({.arena = arena,
                               .request = request,
                               .inherited_work = inherited_work,
                               .limit = account_.limit,
                               .may_wait_for_device = may_wait_for_device});
}

void Pool::start() {
    supplier_.start(account_.users_limit);
    flags_.store(supplier_.pages() != nullptr ? 0 : uint32_t{GPUMEM_POOL_USES_SLABS},
                 std::memory_order_relaxed);
}

void Pool::set_limit(uint64_t limit) {
    {
        const std::lock_guard lock(mutex_);
        account_.users_limit = limit;
        update_limit();
    }
    trim(account_.limit);
}

/// The mutex must be held.
void Pool::update_limit() noexcept {
    account_.limit =
        account_.users_limit - std::min<uint64_t>(account_.users_limit, outside_bytes());
    account_.quick_limit = diagnostics.watches() ? 0 : limit();
}

/// The mutex must be held.
void Pool::set_outside(uint64_t bytes) noexcept {
    reserved_bytes_.set_outside(bytes);
    arenas_.totals().set_outside(bytes);
    update_limit();
}

bool Pool::try_adding_outside(uint64_t bytes) {
    const std::lock_guard lock(mutex_);
    // The second bound keeps the totals from overflowing where there is no limit.
    const bool has_room = bytes <= reserved_bytes_.room_below(account_.limit) &&
                          bytes < Request::size_limit - outside_bytes();
    if (has_room) {
        set_outside(outside_bytes() + bytes);
    }
    return has_room;
}

void Pool::add_outside(uint64_t bytes) {
    if (try_adding_outside(bytes)) {
        return;
    }
    if (const uint64_t limit = account_.limit; bytes <= limit && bytes < Request::size_limit) {
        relief_.release_retired();
        // Other threads may take the room that the first trim makes.
        for (const uint64_t keep_bytes : {limit - bytes, uint64_t{0}}) {
            trim(keep_bytes);
            if (try_adding_outside(bytes)) {
                return;
            }
        }
    }
    fail_for_memory({bytes, BlockHeap::granule, ""});
}

void Pool::remove_outside(uint64_t bytes) {
    const std::lock_guard lock(mutex_);
    if (bytes > outside_bytes()) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "cannot take back ", Bytes{bytes},
             " of outside memory, as the count is ", Bytes{outside_bytes()});
    }
    set_outside(outside_bytes() - bytes);
}

uint64_t Pool::excess_over(uint64_t keep_bytes) const noexcept {
    // The idle pages of a paused region are not reserved bytes, and should go all the same.
    const uint64_t reserved =
        arenas_.is_paused() ? Request::size_limit : reserved_bytes_.reserved();
    return reserved - std::min(reserved, keep_bytes);
}

void Pool::trim(uint64_t keep_bytes) {
    trim_part(keep_bytes);
    for_each_part([&](Pool &part) {
        if (&part != this && !part.arenas_.is_paused()) {
            part.trim_part(keep_bytes);
        }
    });
}

void Pool::trim_part(uint64_t keep_bytes) {
    if (excess_over(keep_bytes) == 0) {
        return;
    }
    reclaim_held_back();

    std::unique_lock lock(mutex_);
    HoleExchange &exchange = supplier_.exchange();
    release_idle(keep_bytes, lock);
    // The streams' holes come to the common arena: first enough for the excess, and if that is not
    // enough, all that could merge into a page or a slab.
    for (const bool takes_all : {false, true}) {
        if (const uint64_t excess = excess_over(keep_bytes); excess != 0) {
            HoleExchange::Gathered gathered;
            exchange.gather_all(arenas_.common(), takes_all ? UINT64_MAX : excess, true, gathered);
            lock.unlock();
            gathered.marks.wait_until_ended(Deadline::interruptible());
            gathered.permit = {};
            lock.lock();
            release_idle(keep_bytes, lock);
        }
    }
    exchange.refresh(true);
    if (arenas_.holders().size() > 1) { // What is left of them is for any stream again.
        exchange.gather_idle_from(arenas_.common(), {});
    }
}

/// Releases what the common and spare arenas have, after waiting for its work.
void Pool::release_idle(uint64_t keep_bytes, std::unique_lock<PoolMutex> &lock) {
    // Other threads may take the pages, or loosen more with more work, during each wait.
    constexpr int most_rounds = 16;
    Pages *pages = supplier_.pages();
    for (int round = 0; round < most_rounds && pages != nullptr && excess_over(keep_bytes) != 0;
         ++round) {
        MarkSet work;
        if (keeps_idle_pages_ || !pages->loosen(excess_over(keep_bytes), work)) {
            break;
        }
        lock.unlock();
        work.wait_until_ended(Deadline::interruptible());
        lock.lock();
        pages->release_loose(keeps_idle_pages_ ? 0 : excess_over(keep_bytes));
    }
    supplier_.slabs().release_idle(keep_bytes, lock);
}

void Pool::trim_idle_managed() {
    if (kind_ == MemoryKind::managed) {
        std::unique_lock lock(mutex_);
        supplier_.exchange().refresh();
        supplier_.slabs().release_idle(arenas_.totals().read().bytes + most_idle_managed, lock);
    }
}

void Pool::collect_pending_work(MarkSet &out) {
    // Under the mutex, since work moves from the arenas to the loose pages and back.
    const std::lock_guard lock(mutex_);
    for_each_part([&](Pool &part) {
        part.arenas_.for_each([&](Arena &arena) { out.add(arena.pending_marks()); });
        if (const Pages *pages = part.supplier_.pages()) {
            pages->collect_loose_work(out);
        }
    });
}

bool Pool::visit_page_at(uint64_t address, const PageVisitor &visit) {
    Pool *part = region_part_at(address);
    const std::lock_guard lock(mutex_);
    Pages *pages = (part != nullptr ? *part : whole_).supplier_.pages();
    const std::optional<MappedPage> page =
        pages != nullptr ? pages->page_at(address) : std::nullopt;
    if (page) {
        visit(pages->memory(), *page);
    }
    return page.has_value();
}

std::vector<Range> Pool::reserved_ranges() {
    std::unique_lock lock(mutex_);
    std::vector<Range> ranges;
    for_each_part([&](Pool &part) {
        if (Pages *pages = part.supplier_.pages(); pages != nullptr) {
            std::ranges::copy(pages->list_runs(), std::back_inserter(ranges));
        }
        part.supplier_.slabs().list(ranges);
    });
    lock.unlock();
    std::ranges::sort(ranges, {}, &Range::begin);
    return ranges;
}

gpumem_pool_stats_t Pool::statistics() {
    gpumem_pool_stats_t stats{};
    stats.flags = flags_;
    const LiveTotals::Totals live = arenas_.totals().read();
    stats.live_blocks = live.blocks;
    stats.live_bytes = live.bytes + live.outside_bytes;
    stats.peak_live_bytes = live.peak_with_outside;
    stats.reserved_bytes = reserved_bytes_.reserved() + live.outside_bytes;
    stats.peak_reserved_bytes = std::max(reserved_bytes_.peak(), stats.reserved_bytes);
    stats.limit_bytes = account_.users_limit;
    stats.remapped_bytes = reserved_bytes_.remapped();
    stats.failed_allocations = account_.failures;
    return stats;
}

void Pool::reset_peaks() {
    const std::lock_guard lock(mutex_);
    arenas_.totals().reset_peak();
    reserved_bytes_.reset_peak();
    for_each_part([](Pool &part) { part.supplier_.reset_peaks(); });
}

void Pool::fail_for_memory(const Request &request) {
    const gpumem_status_t status = kind_ == MemoryKind::pinned ? GPUMEM_ERROR_OUT_OF_HOST_MEMORY
                                                               : GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY;
    if (request.is_optional) {
        throw Error::literal(status, "out of memory");
    }
    ++account_.failures;
    const gpumem_pool_stats_t stats = statistics();
    fail(status, "out of ", name_of(kind_), " memory on device ", device_.ordinal(),
         region() != nullptr ? text(" for the region \"", region()->name(), "\"") : "",
         ": requested ", Bytes{request.size_needed()}, "; live ", Bytes{stats.live_bytes},
         "; cached ",
         Bytes{stats.reserved_bytes - std::min(stats.reserved_bytes, stats.live_bytes)}, "; limit ",
         stats.limit_bytes == PoolSettings::no_limit ? "none" : text(Bytes{stats.limit_bytes}),
         stats.limit_bytes < page_sizes[0]
             ? text(", which is below one page of ", Bytes{page_sizes[0]}, ", so nothing fits")
             : "",
         "; device free ", Bytes{device_.memory_info().free_bytes}, describe_largest(*this));
}

} // namespace gpumem
