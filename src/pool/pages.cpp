#include "pool/pages.h"

namespace gpumem {
namespace {

/// Mapping a page costs the driver the same whatever its size, so large ones move more cheaply.
constexpr uint64_t small_page_size = 2 * mebibyte;
constexpr uint64_t large_page_size = 8 * mebibyte;

/// Asking the driver is cheaper than creating this much only to give it back.
constexpr uint64_t growth_worth_a_check = 256 * mebibyte;

} // namespace

std::unique_ptr<Pages> Pages::start(Device &device, MemoryKind kind, ArenaSet &arenas,
                                    ReservedBytes &reserved_bytes) {
    std::optional<VirtualMemory> memory = VirtualMemory::find(device, kind);
    if (!memory) {
        return nullptr;
    }
    auto pages = std::make_unique<Pages>(std::move(*memory), arenas, reserved_bytes);
    const DeviceScope scope(device);
    return pages->reserve(SizeClass::small, small_page_size) ? std::move(pages) : nullptr;
}

Pages::Pages(VirtualMemory memory, ArenaSet &arenas, ReservedBytes &reserved_bytes)
    : memory_(std::move(memory)), arenas_(arenas), reserved_bytes_(reserved_bytes),
      stores_{{{memory_, reserved_bytes, std::max(memory_.granularity(), small_page_size)},
               {memory_, reserved_bytes, std::max(memory_.granularity(), large_page_size)}}} {}

Pages::Outcome Pages::supply(const RefillRequest &refill) {
    const Request &request = refill.request;
    if (request.size > memory_.capacity()) {
        return {};
    }
    const DeviceScope scope(memory_.device());
    PageStore &store = this->store(refill.size_class);
    const uint64_t page_size = store.map().page_size();

    bool may_ask_other_class = true;
    bool driver_is_out = false;
    for (;;) {
        const uint64_t welcome = driver_is_out ? 0 : reserved_bytes_.room_below(refill.budget);
        const uint64_t allowed = driver_is_out ? 0 : reserved_bytes_.room_below(refill.limit);

        store.notice_ended_work();
        std::optional<PageMap::Plan> plan = plan_and_take(refill, welcome, allowed);
        if (!plan) {
            if (!reserve(refill.size_class, request.padded_size())) {
                return {{}, true};
            }
            continue;
        }

        const uint64_t growth = plan->new_pages * page_size;
        if (growth > welcome && std::exchange(may_ask_other_class, false) &&
            release_other_class(refill.size_class, growth - welcome) != 0 && growth > allowed) {
            continue;
        }
        if (growth > allowed) {
            return {};
        }
        const bool hopeless = growth > growth_worth_a_check && !memory_.is_on_host() &&
                              growth > memory_.device().memory_info().free_bytes;
        if (hopeless || !store.create_pages(*plan)) {
            driver_is_out = true;
            continue;
        }
        if (!store.map_window(*plan)) {
            return {};
        }

        const std::lock_guard guard(refill.arena.lock());
        Block *hole = refill.arena.add_idle(refill.size_class, plan->window,
                                            BlockHeap::Joins::neighbours, store.loose_work());
        store.map().assign_homes(plan->window);
        // Another thread may have taken a hole that the window was to extend.
        if (Allocation made =
                refill.arena.allocate_in(refill.size_class, hole, request, refill.inherited_work)) {
            return {made};
        }
    }
}

/// A plan that needs more than `allowed_bytes` takes nothing.
std::optional<PageMap::Plan> Pages::plan_and_take(const RefillRequest &refill,
                                                  uint64_t welcome_bytes, uint64_t allowed_bytes) {
    PageStore &store = this->store(refill.size_class);
    const uint64_t page_size = store.map().page_size();
    const PageMap::Need need{refill.request.block_size(), refill.request.alignment,
                             welcome_bytes / page_size};
    // Another stream's pages bring its work with them, and it will want them back.
    const bool can_grow = welcome_bytes >= align_up(refill.request.padded_size(), page_size);
    const LockedArenas::List arenas = LockedArenas::choose(arenas_, [&](const Arena &arena) {
        return &arena == &refill.arena || !can_grow || !arena.claimed;
    });

    PageStore::IdlePageCollector collector(store);
    const LockedArenas locked(arenas);
    const Holes holes = find_holes(refill.size_class, arenas, &refill.arena);
    std::optional<PageMap::Plan> plan = store.map().plan(holes.list, need);
    if (plan && plan->new_pages * page_size <= allowed_bytes) {
        for (const PageMap::Plan::Take &take : plan->takes) {
            const Site &site = holes.sites[take.hole];
            collector.take(*site.arena, site.size_class, site.hole, take.range);
        }
    }
    return plan;
}

/// Those with whole pages, and those of `own` that end at a page's edge or hold one.
Pages::Holes Pages::find_holes(SizeClass size_class, const LockedArenas::List &arenas,
                               const Arena *own) {
    const PageMap &map = store(size_class).map();
    Holes holes;
    for (Arena *arena : arenas) {
        for (const SizeClass heap_class : size_classes) {
            if (&store(heap_class) != &store(size_class)) {
                continue;
            }
            const bool is_own = arena == own && heap_class == size_class;
            const auto add = [&](Block *hole) {
                if (map.contains(hole->address)) {
                    holes.list.push_back({hole->range(), is_own});
                    holes.sites.push_back({arena, heap_class, hole});
                }
            };
            BlockHeap &heap = arena->heap(heap_class);
            heap.for_each_hole(map.page_size(), add);
            if (is_own) {
                heap.for_each_hole_at_an_edge([&](Block *hole) {
                    if (hole->size < map.page_size()) {
                        add(hole);
                    }
                });
            }
        }
    }
    return holes;
}

bool Pages::loosen(uint64_t bytes, MarkSet &work) {
    for (const SizeClass size_class : {SizeClass::large, SizeClass::small}) {
        bytes -= std::min(bytes, loosen(size_class, bytes, false));
        work.add(store(size_class).loose_work());
    }
    return stores_[0].loose_bytes() + stores_[1].loose_bytes() != 0;
}

/// Makes `bytes` loose, counting what already is, and returns how much that is.
uint64_t Pages::loosen(SizeClass size_class, uint64_t bytes, bool ended_only) {
    PageStore &store = this->store(size_class);
    const uint64_t page_size = store.map().page_size();
    store.notice_ended_work();
    if (store.loose_bytes() >= bytes || store.map().page_count() == 0) {
        return store.loose_bytes();
    }
    const LockedArenas::List arenas =
        LockedArenas::choose(arenas_, [](const Arena &) { return true; });
    PageStore::IdlePageCollector collector(store);
    const LockedArenas locked(arenas);
    for (const Site &site : find_holes(size_class, arenas, nullptr).sites) {
        Range pages = whole_pages(site.hole->range(), page_size);
        if (!pages.empty() && store.loose_bytes() < bytes &&
            (!ended_only || site.arena->pending().is_known_done(pages))) {
            const uint64_t wanted = std::min(pages.size(), bytes - store.loose_bytes());
            pages.begin = pages.end - align_up(wanted, page_size);
            collector.take(*site.arena, site.size_class, site.hole, pages);
        }
    }
    return store.loose_bytes();
}

void Pages::release_loose(uint64_t bytes) {
    for (const SizeClass size_class : {SizeClass::large, SizeClass::small}) {
        const uint64_t before = store(size_class).loose_bytes();
        store(size_class).release_loose(bytes);
        bytes -= std::min(bytes, before - store(size_class).loose_bytes());
    }
}

/// Pages cannot change size, so memory passes between small and large ones only through the driver.
uint64_t Pages::release_other_class(SizeClass size_class, uint64_t bytes) {
    const SizeClass other = size_class == SizeClass::large ? SizeClass::small : SizeClass::large;
    const uint64_t loose = loosen(other, bytes, true);
    store(other).release_loose(bytes);
    return loose - store(other).loose_bytes();
}

bool Pages::reserve(SizeClass size_class, uint64_t needed) {
    const uint64_t page_size = this->page_size(size_class);
    // Large pages move most, and need the room for their aliases.
    const uint64_t wanted =
        std::bit_ceil(memory_.capacity()) * (size_class == SizeClass::large ? 2 : 1);
    return store(size_class).reserve(wanted, align_up(needed, page_size) + 2 * page_size);
}

void Pages::collect_loose_work(MarkSet &out) const {
    for (const PageStore &store : stores_) {
        out.add(store.loose_work());
    }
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
        if (store.map().is_mapped(begin)) {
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
