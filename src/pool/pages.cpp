#include "pool/pages.h"

#include "driver/device_query.h"

#include <ranges>

namespace gpumem {
namespace {

/// Each end of a block can waste most of a page. A block of the first size gets the page of that
/// index, which keeps the waste of huge pages near 3%.
constexpr std::array<uint64_t, page_sizes.size()> least_block_for_page{
    0, 16 * mebibyte, least_on_huge_pages, 16 * gibibyte};
/// Blocks that end inside 8 MiB pages waste tens of MiB in all, which a small pool cannot afford.
constexpr uint64_t least_pool_for_large_pages = gibibyte;
/// Small pages with untracked work can seldom be released in time to offset growth in large ones.
/// So if a pool's only stream has such work, blocks of this size get large pages from the start.
constexpr uint64_t least_block_for_early_large_pages = 64 * mebibyte;
constexpr size_t first_huge_store = 2;
/// Smaller blocks do not lie on huge pages even while those cannot be given back.
constexpr uint64_t least_in_busy_huge_holes = 32 * mebibyte;

/// Asking the driver is cheaper than creating this much only to give it back.
constexpr uint64_t growth_worth_a_check = 256 * mebibyte;

/// A plan looks at more of a heap's holes than this only if it has too few idle pages.
constexpr size_t most_holes_offered = 512;

} // namespace

std::unique_ptr<Pages> Pages::start(Device &device, MemoryKind kind, ArenaSet &arenas,
                                    ReservedBytes &reserved_bytes, uint64_t expected_bytes) {
    std::optional<VirtualMemory> memory = VirtualMemory::find(device, kind);
    if (!memory) {
        return nullptr;
    }
    auto pages =
        std::make_unique<Pages>(std::move(*memory), arenas, reserved_bytes, expected_bytes);
    const DeviceScope scope(device);
    return pages->reserve(pages->stores_[0], page_sizes[0]) ? std::move(pages) : nullptr;
}

Pages::Pages(VirtualMemory memory, ArenaSet &arenas, ReservedBytes &reserved_bytes,
             uint64_t expected_bytes)
    : memory_(std::move(memory)), arenas_(arenas), reserved_bytes_(reserved_bytes),
      expected_bytes_(std::min(expected_bytes, memory_.capacity())),
      knows_free_bytes_(!memory_.is_on_host() &&
                        device_attribute_or(memory_.device().driver(), memory_.device().raw(),
                                            CU_DEVICE_ATTRIBUTE_INTEGRATED, 0) == 0),
      stores_{{{memory_, reserved_bytes, std::max(memory_.granularity(), page_sizes[0])},
               {memory_, reserved_bytes, std::max(memory_.granularity(), page_sizes[1])},
               {memory_, reserved_bytes, std::max(memory_.granularity(), page_sizes[2])},
               {memory_, reserved_bytes, std::max(memory_.granularity(), page_sizes[3])}}} {}

Pages::Outcome Pages::supply(const RefillRequest &refill) {
    if (refill.request.size > memory_.capacity()) {
        return {};
    }
    const DeviceScope scope(memory_.device());
    if (const Allocation allocation = take_busy_huge_hole(refill)) {
        return {allocation};
    }
    has_traded_huge_pages_ = has_traded_huge_pages_ && reserved_bytes_.reserved() != 0;
    size_t index = store_with_idle_pages(refill, preferred_store(refill));
    Outcome outcome = supply_from(refill, index);
    // Near a limit, small pages may fit where a large one does not.
    while (!outcome.allocation && index != 0) {
        outcome = supply_from(refill, --index);
    }
    return outcome;
}

/// Past the budget, a smaller block gets the memory of its arena's free huge pages through the
/// driver. That must wait for their work, so until it has ended the block lies on them.
Allocation Pages::take_busy_huge_hole(const RefillRequest &refill) {
    const Request &request = refill.request;
    if (reserved_bytes_.room_below(refill.budget) >= request.padded_size()) {
        return {};
    }
    Arena &arena = refill.arena;
    const auto find_hole = [&] {
        return arena.heap(SizeClass::huge)
            .find_hole_if(std::max(request.padded_size(), page_sizes[first_huge_store]),
                          [&](const Block *hole) { return hole->size >= request.padded_size(); });
    };
    MarkSet work;
    std::unique_lock guard(arena.lock());
    if (const Block *hole = find_hole()) {
        arena.pending().collect(hole->range(), Access::write, work);
    }
    guard.unlock();
    // It asks for any block, since only pages whose work is known to have ended are given back.
    if ((work.have_ended() && !arena.standing.untracked_work) || request.largest_page != 0 ||
        request.size < least_in_busy_huge_holes) {
        return {};
    }
    guard.lock();
    Block *hole = find_hole();
    return hole != nullptr
               ? arena.allocate_in(SizeClass::huge, hole, request, refill.inherited_work)
               : Allocation{};
}

size_t Pages::preferred_store(const RefillRequest &refill) const noexcept {
    if (memory_.is_on_host() || refill.request.size_class() == SizeClass::small) {
        return 0;
    }
    if (refill.request.largest_page != 0) {
        return 1;
    }
    size_t index = (has_traded_huge_pages_ ? first_huge_store : page_sizes.size()) - 1;
    while (refill.request.size < least_block_for_page[index]) {
        --index;
    }
    // Slow growth would hold up the stream that it is to keep independent. But several streams with
    // untracked work keep their memory, so each of them is a small pool of its own.
    const bool cannot_start_small =
        refill.arena.standing.untracked_work
            ? !has_several_streams() && refill.request.size >= least_block_for_early_large_pages
            : refill.grows_for_independence;
    return refill.peak < least_pool_for_large_pages && !cannot_start_small ? 0 : index;
}

/// Memory passes between page sizes only through the driver. So where the preferred size would have
/// to grow past the budget, idle pages of another size serve, if there are enough.
size_t Pages::store_with_idle_pages(const RefillRequest &refill, size_t preferred) {
    const uint64_t size = refill.request.padded_size();
    const uint64_t welcome = reserved_bytes_.room_below(refill.budget);
    const auto has_pages = [](PageStore &store) { return store.map().page_count() != 0; };
    if (refill.request.size_class() == SizeClass::small || welcome >= size ||
        std::count_if(stores_.begin(), stores_.end(), has_pages) ==
            (has_pages(stores_[preferred]) ? 1 : 0)) {
        return preferred;
    }
    const LockedArenas locked(refill.arena, arenas_.spare());
    const auto idle_bytes = [&](size_t index) {
        PageStore &store = stores_[index];
        return find_holes(store, &refill.arena, std::nullopt, size).page_bytes +
               store.loose_bytes();
    };
    const auto has_enough = [&](size_t index) {
        const PageMap &map = stores_[index].map();
        return map.page_count() * map.page_size() + welcome >= size &&
               idle_bytes(index) + welcome >= size;
    };
    if (has_enough(preferred)) {
        return preferred;
    }
    for (size_t index = std::max<size_t>(preferred, 1) + 1; index-- != 0;) {
        if (index != preferred && has_enough(index)) {
            return index;
        }
    }
    // Several streams with untracked work have started on small pages. Where those make up a part
    // of the block that matters to the pool's size, more are added, or else they would lie unused.
    const bool adds_to_small_pages =
        preferred == 1 && refill.arena.standing.untracked_work && has_several_streams() &&
        idle_bytes(0) >= idle_bytes(1) + std::max(size / 4, refill.peak / 32);
    return adds_to_small_pages ? 0 : preferred;
}

Pages::Outcome Pages::supply_from(const RefillRequest &refill, size_t store_index) {
    PageStore &store = stores_[store_index];
    Attempt attempt{refill, store,
                    store_index >= first_huge_store ? SizeClass::huge
                                                    : refill.request.size_class()};
    bool may_release_others = true;
    bool driver_is_out = false;
    for (;;) {
        attempt.allowed_bytes = driver_is_out ? 0 : reserved_bytes_.room_below(refill.limit);
        attempt.welcome_bytes =
            std::min(attempt.allowed_bytes, reserved_bytes_.room_below(refill.budget));

        MarkSet work;
        std::optional<PageMap::Plan> plan = plan_and_take(attempt, work);
        if (!plan) {
            if (!reserve(store, refill.request.padded_size())) {
                return {{}, true};
            }
            continue;
        }

        const uint64_t growth = plan->new_pages * store.map().page_size();
        if (growth > attempt.welcome_bytes && std::exchange(may_release_others, false) &&
            release_other_sizes(attempt, growth - attempt.welcome_bytes) != 0 &&
            growth > attempt.allowed_bytes) {
            continue;
        }
        if (growth > attempt.allowed_bytes) {
            // Host pages come from one NUMA node, and a slab from any.
            return {{}, driver_is_out && memory_.is_on_host()};
        }
        const bool hopeless = growth > growth_worth_a_check && knows_free_bytes_ &&
                              growth > memory_.device().memory_info().free_bytes;
        if (hopeless || !store.create_pages(*plan)) {
            driver_is_out = true;
            continue;
        }
        if (!store.map_window(*plan)) {
            return {};
        }
        // Another thread may have taken a hole that the window was to extend.
        if (const Allocation allocation = allocate_in_window(attempt, *plan, work)) {
            return {allocation};
        }
    }
}

/// `work` receives what the window's next user must wait for. A plan that needs more than is
/// allowed takes nothing.
std::optional<PageMap::Plan> Pages::plan_and_take(const Attempt &attempt, MarkSet &work) {
    const RefillRequest &refill = attempt.refill;
    PageStore &store = attempt.store;
    const uint64_t page_size = store.map().page_size();
    store.notice_ended_work();
    const PageMap::Need need{refill.request.block_size(), refill.request.alignment,
                             attempt.welcome_bytes / page_size,
                             refill.in_shortage || store.loose_work().have_ended()};
    if (need.may_use_loose_pages) {
        work.add(store.loose_work());
    }

    PageStore::IdlePageCollector collector(store, refill.arena);
    const LockedArenas locked(refill.arena, arenas_.spare());
    // A stream that keeps its memory would soon want such a page back for its large blocks.
    const bool spares_own = refill.request.is_small() && refill.arena.standing.lending.keeps() &&
                            need.welcome_pages != 0;
    Holes holes =
        find_holes(store, collector.can_take_own() && !spares_own ? &refill.arena : nullptr,
                   attempt.size_class, refill.request.padded_size());
    if (refill.takes_only_shortfall) {
        cut_spare_holes(holes, page_size, align_up(refill.request.padded_size(), page_size));
    }
    std::optional<PageMap::Plan> plan = store.map().plan(holes.list, need);
    if (plan && plan->new_pages * page_size <= attempt.allowed_bytes) {
        for (const PageMap::Plan::Take &take : plan->takes) {
            const Site &site = holes.sites[take.hole];
            collector.take(*site.arena, site.hole, take.range, work);
        }
    }
    return plan;
}

Allocation Pages::allocate_in_window(const Attempt &attempt, const PageMap::Plan &plan,
                                     const MarkSet &work) {
    const RefillRequest &refill = attempt.refill;
    Arena &arena = refill.arena;
    Arena &spare = arenas_.spare();
    const SizeClass size_class = attempt.size_class;
    const uint64_t chunk_end = plan.window.begin + refill.chunk_size();

    const LockedArenas locked(arena, spare);
    Block *hole = arena.add_idle(size_class, plan.window, BlockHeap::Joins::neighbours, work);
    attempt.store.map().assign_homes(plan.window);
    // The plan has counted on the spare holes beside the window, as on the arena's own.
    const BlockHeap &heap = spare.heap(size_class);
    for (Block *neighbour :
         {heap.hole_ending_at(plan.window.begin), heap.hole_starting_at(plan.window.end)}) {
        if (neighbour != nullptr && !refill.takes_only_shortfall) {
            hole = spare.give_idle(size_class, neighbour, neighbour->range(), {arena, size_class});
        }
    }
    // The rest of a small block's new page is for any stream.
    if (refill.request.is_small() && plan.new_pages == plan.pages.size() &&
        chunk_end < plan.window.end) {
        arena.give_idle(size_class, hole, {chunk_end, plan.window.end}, {spare, size_class});
    }
    return arena.allocate_in(size_class, hole, refill.request, refill.inherited_work);
}

/// The holes of `own` and of the spare arena that have whole pages, and those of the heaps for
/// `extended` that a window could extend. The arenas' locks must be held.
Pages::Holes Pages::find_holes(PageStore &store, Arena *own, std::optional<SizeClass> extended,
                               uint64_t enough_bytes) {
    const PageMap &map = store.map();
    Holes holes;
    for (Arena *arena : {own, &arenas_.spare()}) {
        for (const SizeClass size_class : size_classes) {
            const bool is_extended = size_class == extended;
            size_t seen = 0;
            const auto add = [&](Block *hole) {
                const bool is_large = hole->size >= map.page_size();
                if ((is_large || (is_extended && hole->is_at_an_edge())) &&
                    map.contains(hole->address)) {
                    const Range pages = whole_pages(hole->range(), map.page_size());
                    holes.page_bytes += pages.empty() ? 0 : pages.size();
                    holes.list.push_back({hole->range(), is_extended});
                    holes.sites.push_back({arena, {size_class, hole}});
                }
                return ++seen < most_holes_offered ? is_large || is_extended
                                                   : is_large && holes.page_bytes < enough_bytes;
            };
            if (arena != nullptr) {
                arena->heap(size_class).visit_largest_holes(add);
            }
        }
    }
    return holes;
}

/// Leaves the spare holes only the pages that the arena's own lack of `bytes`.
void Pages::cut_spare_holes(Holes &holes, uint64_t page_size, uint64_t bytes) const noexcept {
    for (size_t index = 0; index < holes.list.size(); ++index) {
        const Range pages = whole_pages(holes.list[index].range, page_size);
        const uint64_t wanted = pages.empty() ? 0 : std::min(pages.size(), bytes);
        bytes -= wanted;
        if (holes.sites[index].arena == &arenas_.spare()) {
            holes.list[index] = {{pages.begin, pages.begin + wanted}, false};
        }
    }
}

bool Pages::loosen(uint64_t bytes, MarkSet &work) {
    bool has_loose = false;
    for (PageStore &store : stores_ | std::views::reverse) {
        bytes -= std::min(bytes, loosen(store, arenas_.common(), bytes, false));
        work.add(store.loose_work());
        has_loose = has_loose || store.loose_bytes() != 0;
    }
    return has_loose;
}

/// Makes `bytes` loose, counting what already is, and returns how much that is.
uint64_t Pages::loosen(PageStore &store, Arena &arena, uint64_t bytes, bool ended_only) {
    const uint64_t page_size = store.map().page_size();
    store.notice_ended_work();
    if (store.loose_bytes() >= bytes || store.map().page_count() == 0) {
        return store.loose_bytes();
    }
    MarkSet work;
    PageStore::IdlePageCollector collector(store, arena);
    // Only a caller that waits could release pages whose mark does not end by itself.
    const UntrackedWork *untracked = arena.standing.untracked_work.get();
    const bool takes_own = collector.can_take_own() &&
                           !(ended_only && untracked != nullptr && !untracked->marks_end_unaided());
    const LockedArenas locked(arena, arenas_.spare());
    const Holes holes = find_holes(store, takes_own ? &arena : nullptr, std::nullopt, bytes);
    // The spare holes come last in the list, and small ones after large ones.
    for (const Site &site : holes.sites | std::views::reverse) {
        const Range hole = site.hole.hole->range();
        Range pages = whole_pages(ended_only ? site.arena->pending().largest_done_part(hole) : hole,
                                  page_size);
        if (!pages.empty() && store.loose_bytes() < bytes) {
            const uint64_t wanted = std::min(pages.size(), bytes - store.loose_bytes());
            pages.begin = pages.end - align_up(wanted, page_size);
            collector.take(*site.arena, site.hole, pages, work);
        }
    }
    return store.loose_bytes();
}

void Pages::release_loose(uint64_t bytes) {
    for (PageStore &store : stores_ | std::views::reverse) {
        const uint64_t before = store.loose_bytes();
        store.release_loose(bytes);
        bytes -= std::min(bytes, before - store.loose_bytes());
    }
}

/// Returns how much it has given back to the driver.
uint64_t Pages::release_other_sizes(const Attempt &attempt, uint64_t bytes) {
    const uint64_t reserved = reserved_bytes_.reserved();
    const uint64_t excess = reserved - std::min(reserved, attempt.refill.budget) + bytes;
    uint64_t released = 0;
    for (PageStore &store : stores_ | std::views::reverse) {
        // A huge page is not given up for an excess that is far smaller.
        const bool is_worth_it = attempt.refill.in_shortage ||
                                 store.map().page_size() <= std::max(page_sizes[1], 4 * excess);
        if (&store != &attempt.store && released < bytes && is_worth_it) {
            const uint64_t loose = loosen(store, attempt.refill.arena, bytes - released, true);
            store.release_loose(bytes - released);
            released += loose - store.loose_bytes();
            has_traded_huge_pages_ =
                has_traded_huge_pages_ || (loose != 0 && &store >= &stores_[first_huge_store] &&
                                           attempt.size_class != SizeClass::huge);
        }
    }
    return released;
}

/// Moved pages stay mapped at their earlier addresses too, so a store wants several times its size.
bool Pages::reserve(PageStore &store, uint64_t needed) {
    const uint64_t page_size = store.map().page_size();
    const uint64_t most = 2 * std::bit_ceil(memory_.capacity());
    const uint64_t wanted =
        std::min(4 * std::max({expected_bytes_, needed, store.reserved_addresses()}), most);
    return store.reserve(wanted, align_up(needed, page_size) + 2 * page_size);
}

void Pages::collect_loose_work(MarkSet &out) const {
    for (const PageStore &store : stores_) {
        out.add(store.loose_work());
    }
}

std::vector<Range> Pages::list_runs() {
    std::vector<Range> parts;
    for (PageStore &store : stores_) {
        store.list_present_runs(parts);
    }
    std::ranges::sort(parts, {}, &Range::begin);
    std::vector<Range> runs;
    for (const Range part : parts) {
        if (!runs.empty() && runs.back().end == part.begin) {
            runs.back().end = part.end;
        } else {
            runs.push_back(part);
        }
    }
    return runs;
}

void Pages::add_peer(CUdevice peer) {
    const DeviceScope scope(memory_.device());
    VirtualMemory before = memory_;
    memory_.add_peer(peer);
    try {
        // Tried first, since a pool with no pages yet would meet a refusal only as it grows.
        if (!memory_.works()) {
            fail(GPUMEM_ERROR_UNSUPPORTED, "the driver refuses to map the pages of device ",
                 memory_.device().ordinal(), " for that peer; GPUMEM_CONTEXT_SLABS may work");
        }
        for (PageStore &store : stores_) {
            store.grant_again();
        }
    } catch (...) {
        memory_ = std::move(before);
        throw;
    }
}

std::optional<MappedPage> Pages::page_at(uint64_t address) {
    for (PageStore &store : stores_) {
        const uint64_t begin = align_down(address, store.map().page_size());
        if (store.map().is_mapped(begin) && store.is_present(begin)) {
            return MappedPage{{begin, begin + store.map().page_size()}, store.page_at(begin)};
        }
    }
    return std::nullopt;
}

std::vector<MappedPage> Pages::pages_under(Range range) {
    std::vector<MappedPage> pages;
    for (PageStore &store : stores_) {
        const uint64_t page_size = store.map().page_size();
        for (uint64_t address = align_down(range.begin, page_size);
             address < range.end && store.map().contains(address); address += page_size) {
            pages.push_back({{address, address + page_size}, store.page_at(address)});
        }
    }
    return pages;
}

} // namespace gpumem
