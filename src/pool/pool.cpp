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

Pool::Pool(Device &device, MemoryKind kind, PoolSettings settings, PressureRelief &relief)
    : device_(device), kind_(kind), users_limit_(settings.limit), limit_(settings.limit),
      quick_limit_(diagnostics.watches() ? 0 : settings.limit), slabs_only_(settings.slabs_only),
      relief_(relief),
      arenas_(settings_for(kind, settings).reuse, settings.is_main && diagnostics.traces),
      reserved_bytes_(settings.is_main && diagnostics.traces),
      supplier_(device, kind, settings_for(kind, settings), arenas_, reserved_bytes_) {}

Arena &Pool::open_arena(Timeline *timeline, std::shared_ptr<UntrackedWork> untracked_work) {
    const std::lock_guard lock(mutex_);
    const HoleExchange::Refill visit(supplier_.exchange());
    supplier_.exchange().refresh();
    return arenas_.open(timeline, std::move(untracked_work));
}

Allocation Pool::allocate(Arena &arena, const Request &request, PendingWork &inherited_work) {
    if (request.size >= Request::size_limit) {
        fail_for_memory(request);
    }
    Captures::Ticket capture;
    if (reserved_bytes_.reserved() > limit_) [[unlikely]] {
        capture = relief_.notice_capture_on(request.exposed_stream);
        trim(limit_);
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
    if (request.size_needed() > std::min<uint64_t>(limit_, kind_ == MemoryKind::device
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
    if (!allocation && request.size <= reserved_bytes_.room_below(limit_)) {
        relief_.release_elsewhere(*this);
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
    start();
    return supplier_.allocate({.arena = arena,
                               .request = request,
                               .inherited_work = inherited_work,
                               .limit = limit_,
                               .may_wait_for_device = may_wait_for_device});
}

void Pool::start() {
    supplier_.start(users_limit_);
    flags_.store(supplier_.pages() != nullptr ? 0 : uint32_t{GPUMEM_POOL_USES_SLABS},
                 std::memory_order_relaxed);
}

void Pool::set_limit(uint64_t limit) {
    {
        const std::lock_guard lock(mutex_);
        users_limit_ = limit;
        update_limit();
    }
    trim(limit_);
}

/// The mutex must be held.
void Pool::update_limit() noexcept {
    limit_ = users_limit_ - std::min<uint64_t>(users_limit_, outside_bytes());
    quick_limit_ = diagnostics.watches() ? 0 : limit();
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
    const bool has_room = bytes <= reserved_bytes_.room_below(limit_) &&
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
    if (const uint64_t limit = limit_; bytes <= limit && bytes < Request::size_limit) {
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
    const uint64_t reserved = reserved_bytes_.reserved();
    return reserved - std::min(reserved, keep_bytes);
}

void Pool::trim(uint64_t keep_bytes) {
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
        if (!pages->loosen(excess_over(keep_bytes), work)) {
            break;
        }
        lock.unlock();
        work.wait_until_ended(Deadline::interruptible());
        lock.lock();
        pages->release_loose(excess_over(keep_bytes));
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
    arenas_.for_each([&](Arena &arena) { out.add(arena.pending_marks()); });
    if (const Pages *pages = supplier_.pages()) {
        pages->collect_loose_work(out);
    }
}

bool Pool::visit_page_at(uint64_t address, const PageVisitor &visit) {
    const std::lock_guard lock(mutex_);
    Pages *pages = supplier_.pages();
    const std::optional<MappedPage> page =
        pages != nullptr ? pages->page_at(address) : std::nullopt;
    if (page) {
        visit(pages->memory(), *page);
    }
    return page.has_value();
}

std::vector<Range> Pool::reserved_ranges() {
    std::unique_lock lock(mutex_);
    Pages *pages = supplier_.pages();
    std::vector<Range> ranges = pages != nullptr ? pages->list_runs() : std::vector<Range>();
    supplier_.slabs().list(ranges);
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
    stats.limit_bytes = users_limit_;
    stats.remapped_bytes = reserved_bytes_.remapped();
    stats.failed_allocations = failures_;
    return stats;
}

void Pool::reset_peaks() {
    const std::lock_guard lock(mutex_);
    arenas_.totals().reset_peak();
    reserved_bytes_.reset_peak();
    supplier_.reset_peaks();
}

void Pool::fail_for_memory(const Request &request) {
    const gpumem_status_t status = kind_ == MemoryKind::pinned ? GPUMEM_ERROR_OUT_OF_HOST_MEMORY
                                                               : GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY;
    if (request.is_optional) {
        throw Error::literal(status, "out of memory");
    }
    ++failures_;
    const gpumem_pool_stats_t stats = statistics();
    fail(status, "out of ", name_of(kind_), " memory on device ", device_.ordinal(), ": requested ",
         Bytes{request.size_needed()}, "; live ", Bytes{stats.live_bytes}, "; cached ",
         Bytes{stats.reserved_bytes - std::min(stats.reserved_bytes, stats.live_bytes)}, "; limit ",
         stats.limit_bytes == PoolSettings::no_limit ? "none" : text(Bytes{stats.limit_bytes}),
         stats.limit_bytes < page_sizes[0]
             ? text(", which is below one page of ", Bytes{page_sizes[0]}, ", so nothing fits")
             : "",
         "; device free ", Bytes{device_.memory_info().free_bytes}, describe_largest(arenas_));
}

} // namespace gpumem
