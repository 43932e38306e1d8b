#include "pool/hole_exchange.h"

#include "pool/offer.h"

namespace gpumem {
namespace {

// These bound what one refill costs, however many streams and holes there are. The searches go on
// where the last one stopped, and a shortage looks at everything.
constexpr size_t most_arenas_visited = 128;
constexpr size_t most_busy_arenas = 16;
constexpr size_t most_busy_closed_arenas = 2;
constexpr size_t most_holes_moved = 256;
constexpr size_t most_fits_tried = 16;

/// A burst of allocations asks about a running operation once. Time in the pool does not count.
constexpr auto answer_lasts = std::chrono::microseconds(200);

/// An upper bound of what its holes hold.
uint64_t unused_bytes(const Arena &arena) noexcept {
    return arena.owned_bytes() - std::min(arena.owned_bytes(), arena.live_bytes());
}

/// Refused unless the arena's marks need a wait for the device, and that would ruin no capture.
UntrackedWork::Permit permit_device_wait(const Arena &arena) {
    UntrackedWork *work = arena.standing.untracked_work.get();
    return work != nullptr && !work->marks_end_unaided() ? work->permit_marking()
                                                         : UntrackedWork::Permit{};
}

/// The start of `room` that serves the request, or an empty range.
Range part_for(const RefillRequest &refill, Range room) noexcept {
    const uint64_t end =
        align_up(room.begin, refill.request.alignment) + refill.request.block_size();
    if (room.empty() || end > room.end) {
        return {};
    }
    uint64_t chunk_end = std::clamp(room.begin + refill.chunk_size(), end, room.end);
    // Streams with untracked work may start keeping what they have. A page that two of them share
    // could then never be moved for either.
    if (refill.can_move_pages && refill.arena.standing.untracked_work &&
        refill.request.size >= page_sizes[0]) {
        chunk_end = std::min(align_up(chunk_end, page_sizes[0]), room.end);
    }
    // A rest that is too small for the general heap is of most use beside its block.
    const bool takes_rest = !refill.request.is_small() && room.end - end < mebibyte;
    return {room.begin, takes_rest ? room.end : chunk_end};
}

Range idle_part(Arena &arena, const Block &hole) noexcept {
    return whole_pages(arena.pending().largest_done_part(hole.range()), BlockHeap::granule);
}

HoleSites fits_in(Arena &arena, const RefillRequest &refill, size_t most) {
    HoleSites sites;
    for (const SizeClass size_class : refill.request.usable_classes()) {
        arena.heap(size_class).find_hole_if(refill.request.padded_size(), [&](Block *hole) {
            if (sites.size() < most) {
                sites.push_back({size_class, hole});
            }
            return sites.size() == most;
        });
    }
    return sites;
}

} // namespace

HoleExchange::Refill::Refill(HoleExchange &exchange) noexcept : exchange_(exchange) {
    exchange.time_outside_ += std::chrono::steady_clock::now() - exchange.last_refill_ended_;
}

HoleExchange::Refill::~Refill() {
    exchange_.last_refill_ended_ = std::chrono::steady_clock::now();
}

void HoleExchange::refresh(bool is_thorough) {
    ++refills_;
    while (Arena *arena = arenas_.take_next_with_news()) {
        std::unique_lock guard(arena->lock());
        const Arena::News news = arena->take_news();
        guard.unlock();
        if (news.has_closed) {
            arenas_.note_closed(*arena);
        }
        held_back_.add(*arena, news.held_back);
    }
    held_back_.free_ended(is_thorough ? SIZE_MAX : most_busy_arenas);

    size_t busy = 0;
    for (size_t left = arenas_.closed().size();
         left != 0 && (is_thorough || busy < most_busy_closed_arenas); --left) {
        Arena &arena = *arenas_.closed().front();
        arenas_.move_to_back(arena);
        const bool has_holes = gather_idle_from(arena, {0, std::nullopt}) != 0;
        arenas_.note_giving(arena, has_holes);
        busy += has_holes ? 1 : 0;
    }
}

void HoleExchange::note_asking(Arena &arena) noexcept {
    arenas_.note_asking(arena);
    arena.standing.lending.note_asking(refills_);
}

Allocation HoleExchange::take_own(const RefillRequest &refill) {
    Arena &arena = refill.arena;
    Allocation allocation = arena.allocate(refill.request, refill.inherited_work);
    if (!allocation && !arena.standing.offered.empty()) {
        if (arena.standing.offer_work.have_ended()) {
            offer::hand_over(arena, arenas_.spare());
        } else {
            offer::withdraw_for(arena, refill.request);
            allocation = arena.allocate(refill.request, refill.inherited_work);
        }
    }
    return allocation;
}

Allocation HoleExchange::take_spare(const RefillRequest &refill) {
    bool saw_busy = false;
    return arenas_.spare().owned_bytes() < refill.request.size || refill.takes_only_shortfall
               ? Allocation{}
               : take_fit(arenas_.spare(), refill, true, saw_busy);
}

Allocation HoleExchange::take_idle(const RefillRequest &refill) {
    Allocation allocation;
    size_t busy = 0;
    visit_lenders(refill, [&](Arena &source) {
        bool saw_busy = false;
        if (unused_bytes(source) >= refill.request.size) {
            allocation = take_idle_from(source, refill, saw_busy);
        }
        busy += saw_busy ? 1 : 0;
        return !allocation && busy < most_busy_arenas;
    });
    return allocation;
}

Allocation HoleExchange::take_idle_from(Arena &source, const RefillRequest &refill,
                                        bool &saw_busy) {
    if (source.standing.untracked_work) {
        saw_busy =
            collect_offer(source, [&] { return fits_in(source, refill, most_fits_tried); }) != 0;
        return take_spare(refill);
    }
    Allocation allocation = take_fit(source, refill, false, saw_busy);
    if (!allocation && saw_busy && catch_up_with(source)) {
        allocation = take_fit(source, refill, false, saw_busy);
    }
    return allocation;
}

Allocation HoleExchange::take_busy(const RefillRequest &refill) {
    const auto take_from = [&](Arena &source) {
        UntrackedWork *work = source.standing.untracked_work.get();
        if (work == nullptr) {
            bool saw_busy = false;
            return take_fit(source, refill, true, saw_busy);
        }
        const UntrackedWork::Permit permit = work->permit_marking();
        if (!permit || !work->marks_end_unaided()) {
            return Allocation{};
        }
        offer::withdraw(source);
        offer::make(source, [&] { return fits_in(source, refill, 1); });
        offer::hand_over(source, refill.arena);
        return refill.arena.allocate(refill.request, refill.inherited_work);
    };
    for (const std::list<Arena *> *sources : {&arenas_.closed(), &arenas_.holders()}) {
        for (Arena *source : *sources) {
            if (source == &refill.arena || unused_bytes(*source) < refill.request.size) {
                continue;
            }
            if (const Allocation allocation = take_from(*source)) {
                arenas_.move_to_back(*source);
                if (source->owned_bytes() == 0) {
                    arenas_.note_giving(*source, false);
                }
                return allocation;
            }
        }
    }
    return {};
}

Allocation HoleExchange::take_fit(Arena &source, const RefillRequest &refill, bool takes_busy,
                                  bool &saw_busy) {
    const LockedArenas locked(source, refill.arena);
    for (const SizeClass size_class : refill.request.usable_classes()) {
        Range part;
        size_t busy = 0;
        Block *hole =
            source.heap(size_class).find_hole_if(refill.request.block_size(), [&](Block *each) {
                part = part_for(refill, each->range());
                if (!part.empty() && !takes_busy) {
                    part = part_for(refill, idle_part(source, *each));
                    busy += part.empty() ? 1 : 0;
                }
                return !part.empty() || busy == most_fits_tried;
            });
        saw_busy = saw_busy || busy != 0;
        if (!part.empty()) {
            hole = source.give_idle(size_class, hole, part, {refill.arena, size_class});
            return refill.arena.allocate_in(size_class, hole, refill.request,
                                            refill.inherited_work);
        }
    }
    return {};
}

HoleExchange::Left HoleExchange::gather_idle_for(const RefillRequest &refill) {
    const Selection selection{page_sizes[0], refill.request.size_class(), most_holes_moved};
    uint64_t busy_bytes = 0;
    size_t busy = 0;
    const uint64_t kept_bytes = visit_lenders(refill, [&](Arena &source) {
        const uint64_t left = unused_bytes(source) == 0 ? 0 : gather_idle_from(source, selection);
        busy_bytes += left;
        busy += left != 0 ? 1 : 0;
        return busy < most_busy_arenas;
    });
    return {busy_bytes, kept_bytes};
}

uint64_t HoleExchange::gather_idle_from(Arena &arena, const Selection &selection) {
    if (arena.standing.untracked_work) {
        return collect_offer(arena, [&] { return select(arena, selection); });
    }
    uint64_t left = give_idle_parts(arena, selection);
    if (left != 0 && catch_up_with(arena)) {
        left = give_idle_parts(arena, selection);
    }
    return left;
}

uint64_t HoleExchange::give_idle_parts(Arena &arena, const Selection &selection) {
    uint64_t left = 0;
    const LockedArenas locked(arena, arenas_.spare());
    for (const HoleSite site : select(arena, selection)) {
        const Range part = idle_part(arena, *site.hole);
        left += site.hole->size;
        if (!part.empty() && (part == site.hole->range() || part.size() >= selection.least_size)) {
            arena.give_idle(site.size_class, site.hole, part, {arenas_.spare(), site.size_class});
            left -= part.size();
        }
    }
    return left;
}

/// Moves what the arena has offered to the spare one if its mark has ended, and then makes a new
/// offer. Returns the bytes that still wait.
uint64_t HoleExchange::collect_offer(Arena &arena, const std::function<HoleSites()> &select) {
    ArenaStanding &standing = arena.standing;
    if (!standing.offered.empty()) {
        if (!is_first_question_about(arena) || !standing.offer_work.have_ended()) {
            return offer::size(arena);
        }
        offer::hand_over(arena, arenas_.spare());
    }
    const UntrackedWork::Permit permit = standing.untracked_work->permit_marking();
    if (!permit || standing.untracked_work->has_too_many_marks()) {
        return unused_bytes(arena);
    }
    offer::make(arena, select);
    if (!standing.offer_work.have_ended()) {
        standing.asked_in_refill = refills_;
        standing.lending.note_slow_offer(refills_);
        return offer::size(arena);
    }
    offer::hand_over(arena, arenas_.spare());
    return 0;
}

void HoleExchange::gather_all(Arena &to, uint64_t bytes, bool will_wait, Gathered &gathered) {
    const Selection selection{bytes == UINT64_MAX && !will_wait ? 0 : page_sizes[0], std::nullopt};
    offer::withdraw(to);
    arenas_.note_holding(to);
    if (bytes == UINT64_MAX) {
        give_all(arenas_.spare(), to, selection, bytes);
    }
    for (Arena *source : all_sources(to)) {
        if (gathered.bytes >= bytes) {
            return;
        }
        UntrackedWork *work = source->standing.untracked_work.get();
        if (work == nullptr) {
            gathered.bytes += give_all(*source, to, selection, bytes - gathered.bytes);
        } else if (!source->standing.offered.empty() && source->standing.offer_work.have_ended()) {
            gathered.bytes += offer::hand_over(*source, to);
        }
        if (UntrackedWork::Permit permit =
                work != nullptr ? work->permit_marking() : UntrackedWork::Permit{};
            permit && (will_wait || work->marks_end_unaided()) && gathered.bytes < bytes) {
            offer::withdraw(*source);
            offer::make(*source, [&] { return select(*source, selection); });
            gathered.marks.add(source->standing.offer_work);
            gathered.bytes += offer::hand_over(*source, to, bytes - gathered.bytes);
            if (!work->marks_end_unaided()) {
                gathered.permit = std::move(permit);
            }
        }
        arenas_.note_giving(*source, true);
    }
}

/// Returns the bytes that it moved in whole pages.
uint64_t HoleExchange::give_all(Arena &source, Arena &to, const Selection &selection,
                                uint64_t bytes) {
    uint64_t moved = 0;
    const LockedArenas locked(source, to);
    for (const HoleSite site : select(source, selection)) {
        if (moved < bytes) {
            const Range pages = whole_pages(site.hole->range(), page_sizes[0]);
            source.give_idle(site.size_class, site.hole, site.hole->range(), {to, site.size_class});
            moved += pages.empty() ? 0 : pages.size();
        }
    }
    return moved;
}

uint64_t HoleExchange::bytes_behind_device_wait(const Arena &asking) {
    uint64_t bytes = 0;
    for (const Arena *source : all_sources(asking)) {
        bytes += permit_device_wait(*source) ? unused_bytes(*source) : 0;
    }
    return bytes;
}

void HoleExchange::offer_behind_device_wait(const Arena &asking, Gathered &gathered) {
    for (Arena *source : all_sources(asking)) {
        if (UntrackedWork::Permit permit = permit_device_wait(*source)) {
            offer::withdraw(*source);
            offer::make(*source, [&] { return select(*source, {0, std::nullopt}); });
            gathered.marks.add(source->standing.offer_work);
            gathered.permit = std::move(permit);
        }
    }
}

void HoleExchange::collect_ended_offers() {
    for (Arena *source : all_sources(arenas_.spare())) {
        if (!source->standing.offered.empty() && source->standing.offer_work.have_ended()) {
            offer::hand_over(*source, arenas_.spare());
            arenas_.note_giving(*source, true);
        }
    }
    refresh(true);
}

void HoleExchange::join_spare_neighbours(Arena &arena, SizeClass size_class) {
    Arena &spare = arenas_.spare();
    if (spare.owned_bytes() == 0) {
        return;
    }
    const LockedArenas locked(arena, spare);
    SmallVector<Range, 32> edges;
    size_t seen = 0;
    arena.heap(size_class).visit_largest_holes([&](const Block *hole) {
        if (hole->is_at_an_edge()) {
            edges.push_back(hole->range());
        }
        return ++seen < most_holes_moved;
    });
    for (const Range edge : edges) {
        const BlockHeap &heap = spare.heap(size_class);
        for (Block *hole : {heap.hole_ending_at(edge.begin), heap.hole_starting_at(edge.end)}) {
            if (hole != nullptr) {
                spare.give_idle(size_class, hole, hole->range(), {arena, size_class});
            }
        }
    }
}

/// The arena's lock must be held.
HoleSites HoleExchange::select(Arena &arena, const Selection &selection) {
    HoleSites sites;
    for (const SizeClass size_class : {SizeClass::huge, SizeClass::general, SizeClass::small}) {
        size_t seen = 0;
        const bool may_merge = selection.merging_class.value_or(size_class) == size_class;
        arena.heap(size_class).visit_largest_holes([&](Block *hole) {
            if (selection.has(size_class, *hole)) {
                sites.push_back({size_class, hole});
            }
            return ++seen < selection.most_holes &&
                   (may_merge || hole->size >= selection.least_size);
        });
    }
    return sites;
}

/// Asks the driver how much of an arena's tracked work has ended. False if it has just asked.
bool HoleExchange::catch_up_with(Arena &arena) {
    if (!is_first_question_about(arena)) {
        return false;
    }
    ArenaStanding &standing = arena.standing;
    for (const Mark mark : arena.last_marks()) {
        if (mark == standing.found_running &&
            time_outside_ < standing.found_running_at + answer_lasts) {
            continue;
        }
        mark.catch_up();
        if (!mark.is_known_done()) {
            standing.found_running = mark;
            standing.found_running_at = time_outside_;
        }
    }
    return true;
}

/// A refill asks the driver about each arena only once.
bool HoleExchange::is_first_question_about(Arena &arena) const noexcept {
    return std::exchange(arena.standing.asked_in_refill, refills_) != refills_;
}

/// Visits the other holders in turn, for as long as `visit` returns true. Returns the free bytes of
/// those that it passed over because they keep their memory.
template <typename Visitor>
uint64_t HoleExchange::visit_lenders(const RefillRequest &refill, Visitor &&visit) {
    uint64_t kept_bytes = 0;
    bool goes_on = true;
    for (size_t left = std::min(arenas_.holders().size(), most_arenas_visited);
         left != 0 && goes_on; --left) {
        Arena &source = *arenas_.holders().front();
        arenas_.move_to_back(source);
        if (&source == &refill.arena) {
            continue;
        }
        if (const uint64_t unused = unused_bytes(source);
            kept_bytes + unused <= refill.most_kept && unused <= refill.most_useful() &&
            source.standing.lending.refuses(source.was_active.exchange(false))) {
            kept_bytes += unused;
        } else {
            goes_on = visit(source);
            arenas_.note_giving(source, true);
        }
    }
    return kept_bytes;
}

/// Those of freed streams come first, as nobody will want their holes back.
std::vector<Arena *> HoleExchange::all_sources(const Arena &asking) {
    std::vector<Arena *> sources(arenas_.closed().begin(), arenas_.closed().end());
    sources.insert(sources.end(), arenas_.holders().begin(), arenas_.holders().end());
    std::erase(sources, &asking);
    return sources;
}

} // namespace gpumem
