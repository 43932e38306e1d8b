#include "pool/pool.h"

#include "base/diagnostics.h"
#include "pool/snapshot.h"

namespace gpumem {
namespace {

/// Idle managed memory can sit on the device, where the device pool's limit does not count it.
constexpr uint64_t most_idle_managed = 256 * mebibyte;

/// The pool grows freely to this far above the peak of live bytes, and then moves idle pages.
constexpr uint64_t slack_per_thousand = 34;
constexpr uint64_t scattered_percent = 8;

/// Room for each further stream to keep some pages, rather than trade them with the others.
constexpr uint64_t slack_per_stream = 32 * mebibyte;

/// Blocks that end inside large pages waste some 50 MiB in all, which a low limit cannot afford.
constexpr uint64_t least_limit_for_large_pages = 4 * gibibyte;

} // namespace

Pool::Pool(Device &device, MemoryKind kind, PoolSettings settings, PressureRelief &relief)
    : device_(device), kind_(kind), limit_(settings.limit),
      quick_limit_(diagnostics.watches() ? 0 : settings.limit), slabs_only_(settings.slabs_only),
      relief_(relief),
      arenas_(kind == MemoryKind::device ? settings.reuse : Arena::Reuse::when_idle,
              settings.is_main && diagnostics.traces),
      reserved_bytes_(settings.is_main && diagnostics.traces),
      slabs_(device, kind, arenas_, reserved_bytes_, settings.is_main && diagnostics.sanitizer) {}

Allocation Pool::allocate(Arena &arena, const Request &request, PendingWork &inherited_work) {
    if (request.size >= Request::size_limit) {
        fail_for_memory(request);
    }
    if (reserved_bytes_.reserved() > limit_) [[unlikely]] {
        trim(limit_);
    }
    Allocation allocation = arena.allocate(arena.class_of(request), request, inherited_work);
    if (!allocation) {
        trim_idle_managed();
        allocation = allocate_with_relief(arena, request, inherited_work);
    }
    if (!allocation && !request.is_optional && relief_.ask_user(kind_, request.size_needed())) {
        allocation = allocate_with_relief(arena, request, inherited_work);
    }
    if (!allocation) {
        fail_for_memory(request);
    }
    arenas_.note_growth(*allocation.arena);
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
    Allocation allocation = find_or_make(arena, request, inherited_work);
    if (!allocation) {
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
    arenas_.for_each([](Arena &arena) {
        arena.held_back_work().wait_until_ended();
        arena.reclaim();
    });
}

/// Never waits for the GPU.
Allocation Pool::find_or_make(Arena &arena, const Request &request, PendingWork &inherited_work) {
    Allocation allocation;
    const auto look_in = [&](SizeClass size_class, auto &&is_wanted) {
        arenas_.for_each([&](Arena &other) {
            // An untracked stream's holes suit only itself, and its frees only its own arena.
            const bool compatible = &other == &arena || (other.untracked_stream() == nullptr &&
                                                         arena.untracked_stream() == nullptr);
            if (!allocation && compatible && is_wanted(other)) {
                allocation = other.allocate(size_class, request, inherited_work);
            }
        });
        return static_cast<bool>(allocation);
    };
    const auto any = [](const Arena &) { return true; };
    arena.usual_class = affords_large_pages() ? SizeClass::large : SizeClass::medium;
    const SizeClass size_class = arena.class_of(request);
    const auto own = [&](const Arena &other) { return &other == &arena; };

    arenas_.for_each([](Arena &each) { each.reclaim(); });

    if (look_in(size_class, own)) {
        return allocation;
    }
    // The holes between the live blocks of a freed stream would otherwise wait for a new one.
    if (look_in(size_class,
                [](const Arena &other) { return !other.claimed && other.live_blocks() != 0; })) {
        return allocation;
    }

    const std::lock_guard lock(mutex_);
    start();
    allocation = supply(arena, size_class, request, inherited_work);
    // Near a limit, any hole beats a failure, and small pages may fit where a large one does not.
    for (const SizeClass other : size_classes) {
        if (!allocation && (other != SizeClass::large || !request.wants_small_pages)) {
            look_in(other, any);
        }
    }
    if (!allocation && size_class == SizeClass::large && pages_) {
        allocation = supply(arena, SizeClass::medium, request, inherited_work);
    }
    return allocation;
}

bool Pool::affords_large_pages() const noexcept {
    return kind_ == MemoryKind::device && limit_ >= least_limit_for_large_pages;
}

void Pool::start() {
    if (!started_) {
        pages_ = slabs_only_ ? nullptr : Pages::start(device_, kind_, arenas_, reserved_bytes_);
        flags_ = pages_ ? 0 : uint32_t{GPUMEM_POOL_USES_SLABS};
        started_ = true;
    }
}

Allocation Pool::supply(Arena &arena, SizeClass size_class, const Request &request,
                        PendingWork &inherited_work) {
    arena.has_asked = true;
    const uint64_t reserved_before = reserved_bytes_.reserved();
    const uint64_t limit = limit_;
    const RefillRequest refill{
        arena, size_class, request, inherited_work, std::min(limit, budget_with(request)), limit};
    Pages::Outcome outcome{{}, true};
    if (pages_) {
        outcome = pages_->supply(refill);
    }
    if (outcome.lacked_addresses) {
        outcome.allocation = slabs_.supply(refill);
    }
    if (outcome.allocation &&
        reserved_bytes_.reserved() > std::max(refill.budget, reserved_before)) {
        forced_peak_ = std::max(forced_peak_, reserved_bytes_.reserved());
    }
    return outcome.allocation;
}

uint64_t Pool::budget_with(const Request &request) {
    const uint64_t peak = std::max(arenas_.peak_live_bytes(), arenas_.live_bytes() + request.size);
    uint64_t other_streams = 0;
    arenas_.for_each(
        [&](const Arena &arena) { other_streams += arena.claimed && arena.has_asked ? 1 : 0; });
    other_streams -= other_streams != 0 ? 1 : 0;
    const uint64_t slack =
        std::max(peak / 1000 * slack_per_thousand, other_streams * slack_per_stream);
    // Where scattered live blocks pin more pages than that, no moving can make the pool tight, and
    // trying would only trade the same few pages back and forth.
    const bool is_scattered = forced_peak_ > peak + peak / 100 * scattered_percent;
    return (is_scattered ? forced_peak_ : peak) + slack;
}

void Pool::set_limit(uint64_t limit) {
    limit_ = limit;
    quick_limit_ = diagnostics.watches() ? 0 : limit;
    trim(limit);
}

void Pool::trim(uint64_t keep_bytes) {
    const auto excess = [&] {
        return reserved_bytes_.reserved() - std::min(reserved_bytes_.reserved(), keep_bytes);
    };
    if (excess() == 0) {
        return;
    }
    reclaim_held_back();

    std::unique_lock lock(mutex_);
    // Other threads may take the pages, or loosen more with more work, during each wait.
    constexpr int most_rounds = 16;
    for (int round = 0; round < most_rounds && pages_ && excess() != 0; ++round) {
        MarkSet work;
        if (!pages_->loosen(excess(), work)) {
            break;
        }
        lock.unlock();
        work.wait_until_ended();
        lock.lock();
        pages_->release_loose(excess());
    }
    slabs_.release_idle(keep_bytes, lock);
}

void Pool::trim_idle_managed() {
    if (kind_ == MemoryKind::managed) {
        arenas_.common().reclaim();
        std::unique_lock lock(mutex_);
        slabs_.release_idle(arenas_.live_bytes() + most_idle_managed, lock);
    }
}

void Pool::collect_pending_work(MarkSet &out) {
    // Under the mutex, since work moves from the arenas to the loose pages and back.
    const std::lock_guard lock(mutex_);
    arenas_.for_each([&](Arena &arena) { out.add(arena.pending_marks()); });
    if (pages_) {
        pages_->collect_loose_work(out);
    }
}

bool Pool::visit_page_at(uint64_t address, const PageVisitor &visit) {
    const std::lock_guard lock(mutex_);
    const std::optional<MappedPage> page = pages_ ? pages_->page_at(address) : std::nullopt;
    if (page) {
        visit(pages_->memory(), *page);
    }
    return page.has_value();
}

gpumem_pool_stats_t Pool::statistics() {
    gpumem_pool_stats_t stats{};
    stats.flags = flags_;
    arenas_.for_each([&](const Arena &arena) { stats.live_blocks += arena.live_blocks(); });
    stats.live_bytes = arenas_.live_bytes();
    stats.peak_live_bytes = std::max(arenas_.peak_live_bytes(), stats.live_bytes);
    stats.reserved_bytes = reserved_bytes_.reserved();
    stats.peak_reserved_bytes = std::max(reserved_bytes_.peak(), stats.reserved_bytes);
    stats.limit_bytes = limit_;
    stats.remapped_bytes = reserved_bytes_.remapped();
    stats.failed_allocations = failures_;
    return stats;
}

void Pool::reset_peaks() {
    const std::lock_guard lock(mutex_);
    arenas_.reset_peak();
    reserved_bytes_.reset_peak();
    forced_peak_ = 0;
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
         "; device free ", Bytes{device_.memory_info().free_bytes}, describe_largest(arenas_));
}

} // namespace gpumem
