// Keeps the holes of two arenas still, so that memory can pass between them.
#pragma once

#include "pool/arena.h"

namespace gpumem {

/// The pool's mutex must be held: nothing else takes two of these locks. The two may be one.
class LockedArenas {
public:
    LockedArenas(Arena &first, Arena &second) noexcept : first_(first.lock()) {
        if (&first != &second) {
            second_ = std::unique_lock(second.lock());
        }
    }

private:
    std::lock_guard<ArenaLock> first_;
    std::unique_lock<ArenaLock> second_;
};

} // namespace gpumem
