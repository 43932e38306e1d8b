#include "pool/mapped_backing.h"

namespace gpumem {
namespace {

/// Mapping costs the driver the same for each page, whatever its size.
constexpr uint64_t large_page_size = 8 * mebibyte;
constexpr uint64_t smallest_reservation = 64 * mebibyte;

} // namespace

MappedBacking::MappedBacking(const VirtualMemory &memory) : memory_(memory) {
    space(SizeClass::small).page_size = std::max(memory.granularity(), 2 * mebibyte);
    space(SizeClass::large).page_size =
        std::max(space(SizeClass::small).page_size, memory.is_on_host() ? 0 : large_page_size);
}

MappedBacking::~MappedBacking() {
    for (Space &space : spaces_) {
        for (const Range reservation : space.reservations) {
            release_pages(space, reservation);
            memory_.unreserve(reservation);
        }
    }
}

bool MappedBacking::start() {
    const DeviceScope scope(memory_.device());
    return reserve(space(SizeClass::small), smallest_reservation);
}

Allocation MappedBacking::supply(Arena &arena, SizeClass size_class, const Request &request,
                                 uint64_t room, PendingWork &heir) {
    if (request.size > memory_.capacity()) {
        return {};
    }
    const DeviceScope scope(memory_.device());
    Space &space = this->space(size_class);
    BlockHeap &heap = arena.heap(size_class);
    for (;;) {
        std::unique_lock guard(arena.lock());
        const Range range = find_addresses(space, heap, request.padded_size());
        guard.unlock();
        if (range.empty()) {
            if (!reserve(space, request.padded_size())) {
                return {};
            }
            continue;
        }
        if (range.size() > room || !map_new_pages(space, range)) {
            return {};
        }
        room -= range.size();

        guard.lock();
        Block *hole = nullptr;
        try {
            hole = heap.add_span(range, BlockHeap::Joins::neighbours);
        } catch (...) {
            guard.unlock();
            release_pages(space, range);
            throw;
        }
        // Another thread may have taken the hole that these pages were to extend.
        if (Block *block = heap.allocate_in(hole, request.block_size(), request.alignment)) {
            return arena.hand_out(size_class, block, request, heir);
        }
    }
}

void MappedBacking::release_idle(Arena &arena, uint64_t keep_bytes,
                                 std::unique_lock<std::mutex> & /*pool_lock*/) {
    const bool dead = memory_.device().is_dead();
    for (const SizeClass size_class : {SizeClass::large, SizeClass::small}) {
        Space &space = this->space(size_class);
        while (reserved_bytes() > keep_bytes) {
            std::unique_lock guard(arena.lock());
            Block *idle = nullptr;
            arena.heap(size_class).for_each_hole(space.page_size, [&](Block *hole) {
                const Range pages = whole_pages(hole->range(), space.page_size);
                if (!pages.empty() && (dead || arena.pending().is_known_done(pages))) {
                    idle = hole;
                }
            });
            if (idle == nullptr) {
                break;
            }
            Range pages = whole_pages(idle->range(), space.page_size);
            const uint64_t excess = align_up(reserved_bytes() - keep_bytes, space.page_size);
            pages.begin = pages.end - std::min(pages.size(), excess);
            arena.remove_idle(size_class, idle, pages);
            guard.unlock();
            release_pages(space, pages);
        }
    }
}

bool MappedBacking::reserve(Space &space, uint64_t needed) {
    space.reservations.reserve(space.reservations.size() + 1);
    // A page at the end stays unmapped, so that no block spans two reservations.
    const uint64_t least = align_up(needed, space.page_size) + space.page_size;
    for (uint64_t size = std::bit_ceil(memory_.capacity());; size /= 2) {
        const Range range = memory_.reserve(std::max(size, least), space.page_size);
        if (!range.empty()) {
            space.reservations.push_back(range);
            return true;
        }
        if (size <= least) {
            return false;
        }
    }
}

/// The fewest unmapped pages that give the heap a hole of that size.
Range MappedBacking::find_addresses(const Space &space, const BlockHeap &heap, uint64_t hole_size) {
    Range best;
    const auto consider = [&](Range gap) {
        const Block *extended = heap.hole_ending_at(gap.begin);
        const uint64_t there = extended == nullptr ? 0 : std::min(extended->size, hole_size - 1);
        const uint64_t size = align_up(hole_size - there, space.page_size);
        if (!gap.empty() && size <= gap.size() && (best.empty() || size < best.size())) {
            best = {gap.begin, gap.begin + size};
        }
    };
    for (const Range reservation : space.reservations) {
        uint64_t cursor = reservation.begin;
        for (auto page = space.pages.lower_bound(cursor);
             page != space.pages.end() && page->first < reservation.end; ++page) {
            if (page->first != cursor) {
                consider({cursor, page->first});
            }
            cursor = page->first + space.page_size;
        }
        consider({cursor, reservation.end - space.page_size});
    }
    return best;
}

bool MappedBacking::map_new_pages(Space &space, Range range) {
    const auto map_page = [&](uint64_t address) {
        VirtualMemory::Page &page = space.pages[address];
        std::optional<VirtualMemory::Page> made;
        try {
            made = memory_.create(space.page_size);
            if (made && memory_.map({address, address + space.page_size}, *made)) {
                page = *made;
                note_reserved(space.page_size);
                return true;
            }
        } catch (...) {
            space.pages.erase(address);
            if (made) {
                memory_.release(*made);
            }
            throw;
        }
        space.pages.erase(address);
        if (made) {
            memory_.release(*made);
        }
        return false;
    };
    try {
        uint64_t address = range.begin;
        while (address < range.end && map_page(address)) {
            address += space.page_size;
        }
        if (address == range.end && memory_.grant_access(range)) {
            return true;
        }
    } catch (...) {
        release_pages(space, range);
        throw;
    }
    release_pages(space, range);
    return false;
}

void MappedBacking::release_pages(Space &space, Range range) noexcept {
    auto page = space.pages.lower_bound(range.begin);
    while (page != space.pages.end() && page->first < range.end) {
        memory_.unmap({page->first, page->first + space.page_size});
        memory_.release(page->second);
        note_released(space.page_size);
        page = space.pages.erase(page);
    }
}

} // namespace gpumem
