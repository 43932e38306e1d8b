// Keeps the holes of several arenas still, so that memory can be taken from them.
#pragma once

#include "pool/arena_set.h"

namespace gpumem {

/// The pool's mutex must be held: nothing else takes two of these locks.
class LockedArenas {
public:
    using List = SmallVector<Arena *, 16>;

    /// Those that satisfy `wanted`, and whose memory can be taken now. Asks the driver.
    template <typename Predicate>
    static List choose(ArenaSet &arenas, Predicate &&wanted) {
        List list;
        arenas.for_each([&](Arena &arena) {
            if (wanted(arena) && arena.can_give_memory()) {
                list.push_back(&arena);
            }
        });
        return list;
    }

    explicit LockedArenas(const List &list) noexcept : list_(list) {
        for (Arena *arena : list_) {
            arena->lock().lock();
        }
    }
    LockedArenas(const LockedArenas &) = delete;
    LockedArenas &operator=(const LockedArenas &) = delete;
    ~LockedArenas() {
        for (Arena *arena : list_) {
            arena->lock().unlock();
        }
    }

private:
    const List &list_;
};

} // namespace gpumem
