// A pool's arenas, and the totals over them.
#pragma once

#include "pool/arena.h"

#include <memory>

namespace gpumem {

/// Arenas are added and never removed, so the list can be walked without a lock.
class ArenaSet {
    struct Node {
        template <typename Kind>
        Node(Kind kind, const std::weak_ptr<void> &owner) : arena(std::move(kind), owner) {}
        Arena arena;
        std::atomic<Node *> next{nullptr};
    };

public:
    ArenaSet(Arena::Reuse reuse, bool is_traced) : reuse_(reuse), first_(reuse, owner_) {
        common().is_traced = is_traced;
    }

    /// What live blocks keep alive. Set it before the first allocation.
    void set_owner(std::weak_ptr<void> owner) noexcept { owner_ = std::move(owner); }

    /// For requests that name no stream.
    Arena &common() noexcept { return first_.arena; }

    /// An arena for a new stream: that of a freed one, with its memory, if there is any.
    Arena &claim();

    /// A new arena for a stream whose work is not tracked.
    Arena &add(std::unique_ptr<UntrackedStream> stream) {
        return append(std::make_unique<Node>(std::move(stream), owner_));
    }

    template <typename Visitor>
    void for_each(Visitor &&visit) {
        for (Node *node = &first_; node != nullptr; node = node->next) {
            visit(node->arena);
        }
    }

    /// Call after each allocation. It keeps the peak exact with no shared counter: the room below
    /// the peak is dealt out to the arenas, and only one that outgrows its share adds them all up.
    void note_growth(Arena &arena) noexcept {
        if (arena.live_bytes() > arena.allowance.load(std::memory_order_relaxed)) [[unlikely]] {
            deal_allowances(arena);
        }
    }

    uint64_t live_bytes() noexcept;
    void reset_peak() noexcept;
    uint64_t peak_live_bytes() const noexcept { return peak_.load(std::memory_order_relaxed); }

private:
    Arena &append(std::unique_ptr<Node> node);
    void deal_allowances(Arena &grown) noexcept;

    Arena::Reuse reuse_;
    std::weak_ptr<void> owner_;
    Node first_;
    SpinLock<LockRank::leaf> lock_;
    std::vector<std::unique_ptr<Node>> others_;
    std::atomic<uint64_t> peak_{0};
};

} // namespace gpumem
