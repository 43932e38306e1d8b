// A pool's arenas: which streams they serve, and which of them own memory.
#pragma once

#include "pool/live_totals.h"

#include <memory>

namespace gpumem {

/// An arena is never destroyed before its pool, but that of a freed stream serves a later one.
class ArenaSet {
    struct Node {
        Node(Arena::Reuse reuse, Arena::Shared &shared) : arena(reuse, shared) {}
        Arena arena;
        std::atomic<Node *> next{nullptr};
    };

public:
    ArenaSet(Pool &pool, Arena::Reuse reuse, bool is_traced);
    /// For a region's pool. It counts in the totals of `whole`, and has the same owner.
    ArenaSet(Pool &pool, ArenaSet &whole, RegionState &region);

    /// What live blocks keep alive. Set it before the first allocation.
    void set_owner(std::weak_ptr<void> owner) noexcept { shared_.owner = std::move(owner); }

    /// For requests that name no stream.
    Arena &common() noexcept { return common_.arena; }
    /// Serves no request. It keeps the holes that no work is pending on, for any arena to take.
    Arena &spare() noexcept { return spare_.arena; }

    LiveTotals &totals() noexcept { return totals_; }
    /// Call after each allocation, with no lock held.
    void note_growth(Arena &arena) noexcept {
        if (LiveTotals::has_outgrown_allowance(arena)) [[unlikely]] {
            totals_.raise_allowance(arena);
        }
    }

    bool is_paused() const noexcept { return shared_.is_paused; }
    /// Takes its live blocks out of the totals, or puts them back.
    void set_paused(bool is_paused) noexcept;

    /// Visits every arena, and needs no lock.
    template <typename Visitor>
    void for_each(Visitor &&visit) {
        for (Node *node = &common_; node != nullptr; node = node->next) {
            visit(node->arena);
        }
    }

    // The functions from here on need the pool's mutex.

    /// An arena for a new stream, whose work is either on `timeline` or untracked.
    Arena &open(Timeline *timeline, std::shared_ptr<UntrackedWork> untracked_work);

    /// Null if no arena has any.
    Arena *take_next_with_news() noexcept { return shared_.with_news.take(); }
    void note_closed(Arena &arena) noexcept;
    /// For an arena that has asked for memory, and may now own some.
    void note_asking(Arena &arena) noexcept;
    void note_holding(Arena &arena) noexcept;
    /// For an arena that has given holes away. `has_holes` says whether any might be left.
    void note_giving(Arena &arena, bool has_holes);

    /// The arenas of freed streams whose holes are still busy, oldest first.
    const std::list<Arena *> &closed() const noexcept { return closed_; }
    /// The other arenas that own memory, but for the spare one.
    const std::list<Arena *> &holders() const noexcept { return holders_; }
    /// Moves one to the end of its list, so that a bounded search comes to each in turn.
    void move_to_back(Arena &arena) noexcept;

    /// The bytes in the holes of closed arenas.
    uint64_t piled_bytes() const noexcept { return piled_bytes_; }
    /// How many open arenas have asked for memory.
    uint64_t asking_count() const noexcept { return asking_count_; }

private:
    void list_first_arenas();
    std::list<Arena *> &list_of(const Arena &arena) noexcept;
    void refile(Arena &arena, ArenaStanding::State state, bool is_holder) noexcept;
    Arena &add();

    // A region leaves these two unused.
    PostedList<Arena> own_changed_totals_;
    LiveTotals own_totals_{own_changed_totals_};

    Arena::Shared shared_;
    LiveTotals &totals_;
    Node common_;
    Node spare_;
    std::vector<std::unique_ptr<Node>> others_;

    // Each arena but the spare one is in one of these three.
    std::list<Arena *> closed_;
    std::list<Arena *> holders_;
    std::list<Arena *> empty_;
    std::vector<Arena *> dormant_; // has room for all

    uint64_t piled_bytes_ = 0;
    uint64_t asking_count_ = 0;
};

} // namespace gpumem
