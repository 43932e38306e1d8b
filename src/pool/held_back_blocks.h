// Freed blocks that wait for their work to end before their arenas may reuse them.
#pragma once

#include "base/waiting_lines.h"
#include "pool/arena.h"

namespace gpumem {

/// The pool's mutex must be held.
class HeldBackBlocks {
public:
    uint64_t bytes() const noexcept { return bytes_; }

    /// Takes a list from Arena::News. If this throws, the arena has the rest of it again.
    void add(Arena &arena, Block *blocks);

    /// Frees the blocks whose work has ended. It asks the driver about the oldest block that waits
    /// for each stream, and stops after `most_busy` streams that are still at work.
    void free_ended(size_t most_busy);

    /// For a shortage: frees blocks of `bytes` in all. Whoever gets them inherits their work.
    void free_busy(uint64_t bytes);

    void collect_work(MarkSet &out) const;

private:
    static void collect_work(Allocation held, MarkSet &out);
    void free(Allocation held) noexcept;

    WaitingLines<Allocation> lines_;
    uint64_t bytes_ = 0;
};

} // namespace gpumem
