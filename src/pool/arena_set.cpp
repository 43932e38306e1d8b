#include "pool/arena_set.h"

namespace gpumem {
namespace {

using State = ArenaStanding::State;

/// A closed arena counts as at least this, which bounds how many can pile up.
constexpr uint64_t least_piled = 2 * mebibyte;

} // namespace

ArenaSet::ArenaSet(Pool &pool, Arena::Reuse reuse, bool is_traced)
    : shared_{{}, is_traced, {}, own_changed_totals_, pool, nullptr}, totals_(own_totals_),
      common_(reuse, shared_), spare_(reuse, shared_) {
    list_first_arenas();
}

ArenaSet::ArenaSet(Pool &pool, ArenaSet &whole, RegionState &region)
    : shared_{whole.shared_.owner,
              whole.shared_.is_traced,
              {},
              whole.own_changed_totals_,
              pool,
              &region},
      totals_(whole.totals_), common_(Arena::Reuse::inheriting, shared_),
      spare_(Arena::Reuse::inheriting, shared_) {
    list_first_arenas();
}

void ArenaSet::list_first_arenas() {
    common_.next = &spare_;
    common().standing.place = empty_.insert(empty_.end(), &common());
}

void ArenaSet::set_paused(bool is_paused) noexcept {
    shared_.is_paused = is_paused;
    for_each([](Arena &arena) { arena.note_pause_or_resume(); });
    totals_.read();
}

Arena &ArenaSet::open(Timeline *timeline, std::shared_ptr<UntrackedWork> untracked_work) {
    Arena &arena = dormant_.empty() ? add() : *dormant_.back();
    dormant_.pop_back();
    arena.standing.state = State::open;
    arena.standing.lending = {};
    arena.standing.untracked_work = std::move(untracked_work);
    arena.open(timeline);
    return arena;
}

/// The new arena is dormant.
Arena &ArenaSet::add() {
    auto node = std::make_unique<Node>(Arena::Reuse::holding_back, shared_);
    Arena &arena = node->arena;
    others_.reserve(std::bit_ceil(others_.size() + 1));
    dormant_.reserve(others_.capacity());
    arena.standing.place = empty_.insert(empty_.end(), &arena);
    (others_.empty() ? spare_ : *others_.back()).next = node.get();
    others_.push_back(std::move(node));
    dormant_.push_back(&arena);
    return arena;
}

void ArenaSet::note_closed(Arena &arena) noexcept {
    ArenaStanding &standing = arena.standing;
    asking_count_ -= std::exchange(standing.has_asked, false) ? 1 : 0;
    if (arena.owned_bytes() == 0) {
        refile(arena, State::dormant, false);
        return;
    }
    uint64_t bytes = 0;
    {
        const std::lock_guard guard(arena.lock());
        for (const SizeClass size_class : size_classes) {
            arena.heap(size_class).for_each_hole(0, [&](const Block *hole) {
                bytes += hole->size;
            });
        }
    }
    refile(arena, State::closed, true);
    piled_bytes_ += standing.piled_bytes = std::max(bytes, least_piled);
}

void ArenaSet::note_asking(Arena &arena) noexcept {
    if (arena.standing.state == State::open && !std::exchange(arena.standing.has_asked, true)) {
        ++asking_count_;
    }
    note_holding(arena);
}

void ArenaSet::note_holding(Arena &arena) noexcept {
    if (!arena.standing.is_holder) {
        refile(arena, arena.standing.state, true);
    }
}

void ArenaSet::note_giving(Arena &arena, bool has_holes) {
    const ArenaStanding &standing = arena.standing;
    const bool is_holder = arena.owned_bytes() != 0;
    State state = standing.state;
    if ((state == State::closed && (!has_holes || !is_holder)) || state == State::orphaned) {
        const bool is_free =
            !is_holder || !standing.untracked_work || standing.untracked_work->is_over();
        state = is_free && standing.offered.empty() ? State::dormant : State::orphaned;
    }
    if (state != standing.state || is_holder != standing.is_holder) {
        refile(arena, state, is_holder);
    }
}

void ArenaSet::move_to_back(Arena &arena) noexcept {
    std::list<Arena *> &list = list_of(arena);
    list.splice(list.end(), list, arena.standing.place);
}

std::list<Arena *> &ArenaSet::list_of(const Arena &arena) noexcept {
    return arena.standing.state == State::closed ? closed_
           : arena.standing.is_holder            ? holders_
                                                 : empty_;
}

void ArenaSet::refile(Arena &arena, State state, bool is_holder) noexcept {
    ArenaStanding &standing = arena.standing;
    std::list<Arena *> &earlier = list_of(arena);
    if (state != State::closed) {
        piled_bytes_ -= std::exchange(standing.piled_bytes, 0);
    }
    if (state == State::dormant && standing.state != State::dormant) {
        standing.untracked_work = nullptr;
        dormant_.push_back(&arena);
    }
    standing.state = state;
    standing.is_holder = is_holder;
    list_of(arena).splice(list_of(arena).end(), earlier, standing.place);
}

} // namespace gpumem
