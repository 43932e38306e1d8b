#include "pool/offer.h"

namespace gpumem::offer {

void make(Arena &arena, const std::function<HoleSites()> &select) {
    ArenaStanding &standing = arena.standing;
    standing.offer_work.clear();
    try {
        {
            const std::lock_guard guard(arena.lock());
            const HoleSites sites = select();
            standing.offered.reserve(sites.size());
            for (const HoleSite site : sites) {
                standing.offered.push_back(arena.set_aside(site.size_class, site.hole));
            }
        }
        if (!standing.offered.empty() && !standing.untracked_work->is_idle()) {
            standing.untracked_work->mark(standing.offer_work);
        }
    } catch (...) {
        if (!Error::current().ends_all_work()) {
            withdraw(arena);
            throw;
        }
    }
}

uint64_t hand_over(Arena &arena, Arena &to, uint64_t bytes) {
    std::vector<Block *> &offered = arena.standing.offered;
    uint64_t moved = 0;
    std::reverse(offered.begin(), offered.end()); // The largest were added first.
    for (const LockedArenas locked(arena, to); !offered.empty() && moved < bytes;) {
        const SizeClass size_class = Arena::class_of(*offered.back());
        const Range range = offered.back()->range();
        Block *hole = arena.put_back(offered.back());
        offered.pop_back();
        arena.give_idle(size_class, hole, range, {to, size_class}, arena.standing.offer_work);
        const Range pages = whole_pages(range, page_sizes[0]);
        moved += pages.empty() ? 0 : pages.size();
    }
    withdraw(arena);
    return moved;
}

void withdraw_for(Arena &arena, const Request &request) {
    std::vector<Block *> &offered = arena.standing.offered;
    const auto classes = request.usable_classes();
    // From the smallest, which were added last.
    const auto fit = std::find_if(offered.rbegin(), offered.rend(), [&](const Block *block) {
        return block->size >= request.padded_size() &&
               std::find(classes.begin(), classes.end(), Arena::class_of(*block)) != classes.end();
    });
    if (fit == offered.rend()) {
        withdraw(arena);
        return;
    }
    Block *block = *fit;
    const std::lock_guard guard(arena.lock());
    if (const uint64_t rest = block->size - request.padded_size(); rest >= page_sizes[0]) {
        arena.heap(Arena::class_of(*block)).resize(block, rest);
    } else {
        arena.put_back(block);
        offered.erase(std::prev(fit.base()));
    }
}

void withdraw(Arena &arena) noexcept {
    const std::lock_guard guard(arena.lock());
    for (Block *block : arena.standing.offered) {
        arena.put_back(block);
    }
    arena.standing.offered.clear();
}

uint64_t size(const Arena &arena) noexcept {
    uint64_t bytes = 0;
    for (const Block *block : arena.standing.offered) {
        bytes += block->size;
    }
    return bytes;
}

} // namespace gpumem::offer
