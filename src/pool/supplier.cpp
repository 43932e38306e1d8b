#include "pool/supplier.h"

#include "base/diagnostics.h"

namespace gpumem {
namespace {

/// The pool grows freely to this far above the peak of what it needs, and then moves idle memory.
constexpr uint64_t slack_per_thousand = 34;
constexpr uint64_t scattered_percent = 8;

/// Room for each further stream to keep a block like this one, rather than trade it with the
/// others. Their busy holes cannot merge, so with only one stream's slack they would remap far
/// more.
uint64_t slack_for_streams(uint64_t other_streams, const RefillRequest &refill) noexcept {
    return std::min<uint64_t>(other_streams, 8) *
           std::max(32 * mebibyte, std::min(refill.request.size, refill.peak / 100));
}

/// Threads that trade memory also queue for the pool's mutex, so their streams may keep more.
constexpr uint64_t slack_per_contending_stream = 256 * mebibyte;

/// Moving pages costs far more than looking for the best hole. So each request that no hole could
/// serve makes the next refills look harder, for longer the larger it was.
constexpr uint64_t bytes_per_careful_refill = 64 * 1024;
constexpr uint64_t most_careful_refills = 1024;

/// The pools other than the user's device pool are seldom large.
constexpr uint64_t expected_in_other_pools = gibibyte;
/// A context can have many regions, so each starts with few addresses.
constexpr uint64_t expected_in_region = 4 * gibibyte;

/// What is left to other libraries and processes, rather than spent on keeping streams apart.
uint64_t reserve_of(uint64_t device_bytes) noexcept {
    return std::max(device_bytes / 10, std::min(gibibyte, device_bytes / 4));
}

/// Bounds the busy memory that no stream can reuse in its own order. A host that runs far ahead of
/// the GPU would otherwise fill the card with it.
uint64_t most_piled(uint64_t device_bytes, uint64_t peak_live_bytes) noexcept {
    return std::max(device_bytes / 16, 2 * peak_live_bytes);
}

} // namespace

Supplier::Supplier(Device &device, MemoryKind kind, const PoolSettings &settings, ArenaSet &arenas,
                   ReservedBytes &reserved_bytes)
    : device_(device), kind_(kind), settings_(settings), arenas_(arenas),
      reserved_bytes_(reserved_bytes),
      slabs_(device, kind, arenas, reserved_bytes, settings.is_main && diagnostics.sanitizer) {}

void Supplier::start(uint64_t limit) {
    if (!started_ && !settings_.slabs_only) {
        pages_ = Pages::start(device_, kind_, arenas_, reserved_bytes_,
                              settings_.is_main ? limit : expected_in_other_pools);
    }
    started_ = true;
}

void Supplier::start_region(const VirtualMemory &memory, uint64_t limit) {
    pages_ = std::make_unique<Pages>(memory, arenas_, reserved_bytes_,
                                     std::min(limit, expected_in_region));
    started_ = true;
    may_use_slabs_ = false;
}

Allocation Supplier::allocate(RefillRequest refill) {
    const HoleExchange::Refill visit(exchange_);
    exchange_.refresh();
    exchange_.note_asking(refill.arena);
    refill.can_move_pages = pages_ != nullptr;
    // The holes of all arenas, merged, give a closer fit than the first that comes to hand.
    const bool seeks_best_fit = careful_refills_ != 0 && !refill.request.is_small();
    careful_refills_ -= seeks_best_fit ? 1 : 0;
    const bool keeps_pages = refill.can_move_pages && refill.arena.standing.lending.keeps() &&
                             !refill.request.is_small();
    if (const Allocation allocation = seeks_best_fit || keeps_pages ? exchange_.take_own(refill)
                                                                    : take_own_or_spare(refill)) {
        return allocation;
    }

    const uint64_t live_bytes = set_budget(refill);
    const uint64_t limit = refill.limit;
    // What it took beyond its needs would be busy at once, so the other streams would have to grow.
    refill.takes_only_shortfall =
        keeps_pages && refill.arena.owned_bytes() + refill.request.size > refill.most_useful();
    // Within the budget it grows, since another stream would want its memory back.
    if (reserved_bytes_.room_below(refill.budget) >=
        align_up(refill.request.padded_size(), page_sizes[0])) {
        if (const Allocation allocation = or_supply(exchange_.take_spare(refill), refill)) {
            return allocation;
        }
    }
    HoleExchange::Left left;
    if (const Allocation allocation = take_idle(refill, seeks_best_fit, left)) {
        return allocation;
    }

    careful_refills_ = std::min(careful_refills_ + refill.request.size / bytes_per_careful_refill,
                                most_careful_refills);
    const uint64_t busy_bytes = left.busy + exchange_.held_back().bytes() + arenas_.piled_bytes();
    if (busy_bytes + left.kept != 0 && settings_.reuse == Arena::Reuse::inheriting) {
        refill.limit = reserved_bytes_.reserved() + room_to_stay_independent(limit);
        refill.grows_for_independence = true;
    }
    const uint64_t reserved_before = reserved_bytes_.reserved();
    const Allocation allocation = supply(refill);
    if (allocation && reserved_bytes_.reserved() > std::max(refill.budget, reserved_before)) {
        needed_peak_ =
            std::max(needed_peak_, std::min(reserved_bytes_.reserved(), live_bytes + busy_bytes));
        if (left.kept == 0) {
            forced_peak_ = std::max(forced_peak_, reserved_bytes_.reserved());
        }
    }
    return allocation ? allocation : allocate_in_shortage(refill, limit);
}

/// Returns what will be live with the request.
uint64_t Supplier::set_budget(RefillRequest &refill) {
    const LiveTotals::Totals live = arenas_.totals().read();
    const uint64_t live_bytes = live.bytes + refill.request.size;
    refill.peak = std::max(live.peak_bytes, live_bytes);
    const uint64_t peak = std::max(refill.peak, needed_peak_);
    const uint64_t other_streams = std::max<uint64_t>(arenas_.asking_count(), 1) - 1;
    const uint64_t slack = std::max(
        {peak / 1000 * slack_per_thousand, slack_for_streams(other_streams, refill),
         is_contended_ ? std::min(other_streams * slack_per_contending_stream, peak / 2) : 0});
    // Where scattered live blocks pin more pages than that, no moving can make the pool tight, and
    // trying would only trade the same few pages back and forth.
    const bool is_scattered = forced_peak_ > peak + peak / 100 * scattered_percent;
    refill.most_kept = most_piled(device_.total_bytes(), 0);
    refill.budget = std::min(refill.limit, (is_scattered ? forced_peak_ : peak) + slack);
    // Nobody else will get the use of what a stream keeps, so it gets no slack. Nor does any stream
    // with untracked work once busy memory has made the pool large, as it may soon start keeping.
    // But a small block gets a new page, whose rest serves other streams, before it splits a hole.
    const ArenaStanding &standing = refill.arena.standing;
    if (standing.lending.keeps() && refill.request.is_small()) {
        refill.budget = std::min(refill.limit, reserved_bytes_.reserved() + page_sizes[0]);
    } else if (standing.lending.keeps() ||
               (standing.untracked_work && reserved_bytes_.reserved() > refill.peak + slack)) {
        refill.budget = std::min(refill.budget, reserved_bytes_.reserved());
    }
    return live_bytes;
}

/// If no idle hole fits, the idle ones are left in the spare arena, for their pages to be moved.
Allocation Supplier::take_idle(const RefillRequest &refill, bool seeks_best_fit,
                               HoleExchange::Left &left) {
    const bool has_others = arenas_.holders().size() > 1;
    if (refill.takes_only_shortfall) {
        left = exchange_.gather_idle_for(refill);
        return {};
    }
    if (const Allocation allocation =
            has_others && !seeks_best_fit ? exchange_.take_idle(refill) : Allocation{}) {
        return allocation;
    }

    left = has_others ? exchange_.gather_idle_for(refill) : HoleExchange::Left{};
    exchange_.join_spare_neighbours(refill.arena, refill.request.size_class());
    if (const Allocation allocation = take_own_or_spare(refill)) {
        return allocation;
    }
    // Holes that are too small to hold a page have stayed where they were.
    return has_others && seeks_best_fit && refill.request.size < page_sizes[0]
               ? exchange_.take_idle(refill)
               : Allocation{};
}

Allocation Supplier::take_own_or_spare(const RefillRequest &refill) {
    const Allocation own = exchange_.take_own(refill);
    return own ? own : exchange_.take_spare(refill);
}

/// How much the pool may grow only so that no stream has to wait for another.
uint64_t Supplier::room_to_stay_independent(uint64_t limit) {
    const uint64_t total = device_.total_bytes();
    if (exchange_.held_back().bytes() + arenas_.piled_bytes() >
        most_piled(total, arenas_.totals().read().peak_bytes)) {
        return 0;
    }
    const uint64_t free_bytes = device_.memory_info().free_bytes;
    return std::min(reserved_bytes_.room_below(limit),
                    free_bytes - std::min(free_bytes, reserve_of(total)));
}

/// Takes no more busy memory than it must: one hole, or else enough pages, or else all there is.
Allocation Supplier::allocate_in_shortage(RefillRequest refill, uint64_t limit) {
    // Such memory cannot be inherited, and growing instead would take the reserve.
    if (refill.may_wait_for_device &&
        exchange_.bytes_behind_device_wait(refill.arena) >= refill.request.size) {
        return {};
    }
    const bool may_inherit = settings_.reuse == Arena::Reuse::inheriting;
    refill.budget = std::min(refill.budget, refill.limit);
    refill.limit = limit;
    refill.in_shortage = may_inherit;
    refill.takes_only_shortfall = false;
    exchange_.held_back().free_busy(may_inherit ? refill.request.padded_size() : 0);
    const Allocation own = exchange_.take_own(refill);
    if (const Allocation allocation = own ? own : exchange_.take_busy(refill)) {
        return allocation;
    }

    HoleExchange::Gathered gathered;
    exchange_.gather_all(refill.arena, refill.request.padded_size(), false, gathered);
    if (const Allocation allocation = or_supply(exchange_.take_own(refill), refill)) {
        return allocation;
    }

    exchange_.held_back().free_busy(may_inherit ? UINT64_MAX : 0);
    exchange_.gather_all(refill.arena, UINT64_MAX, false, gathered);
    return or_supply(refill.arena.allocate(refill.request, refill.inherited_work, true), refill);
}

Allocation Supplier::supply(const RefillRequest &refill) {
    const Pages::Outcome outcome = pages_ ? pages_->supply(refill) : Pages::Outcome{{}, true};
    return outcome.wants_slab && may_use_slabs_ ? slabs_.supply(refill) : outcome.allocation;
}

} // namespace gpumem
