// Which operations still use which bytes.
#pragma once

#include "base/range.h"
#include "base/spin_lock.h"
#include "stream/mark.h"

#include <map>

namespace gpumem {

enum class Access : uint8_t { write, read };

/// A map from address ranges to the operations pending on them. It has no lock of its own.
class PendingWork {
public:
    bool empty() const noexcept { return segments_.empty(); }

    /// Adds to `out` what must end before `access` to the range: writers, and for a write readers.
    void collect(Range range, Access access, MarkSet &out) const;

    /// Whether all the work on a range is known to have finished.
    bool is_known_done(Range range) const noexcept;

    /// Notes an operation. It replaces only the uses that it is sure to follow: those on its own
    /// timeline, or covered by `waited_for`. So a use published by a racing thread is never lost.
    void record(Range range, Access access, Mark mark, const MarkSet &waited_for);

    /// Hands the work on a range to `heir`, which has none there. If it throws, nothing has moved.
    void move_to(PendingWork &heir, Range range);

    /// Hands over all that is not known to be done, and says if there was any. Needs no memory.
    bool move_all_to(PendingWork &heir) noexcept;

private:
    struct Use {
        Mark mark;
        Access access;
        bool operator==(const Use &) const = default;
    };
    struct Segment {
        uint64_t end = 0;
        SmallVector<Use, 2> uses;

        void add(Use use, const MarkSet &waited_for);
        bool is_known_done() const noexcept;
    };
    using Segments = std::map<uint64_t, Segment>; // by start; disjoint

    Segments::const_iterator first_ending_after(uint64_t address) const noexcept;
    Segments::iterator split_at(uint64_t address);
    void prune_when_grown() noexcept;

    Segments segments_;
    size_t size_after_pruning_ = 0;
};

/// The pending work that all views of one piece of memory share.
struct Ordering {
    mutable SpinLock lock;
    PendingWork work;

    MarkSet conflicts(Range range, Access access) const;
};

} // namespace gpumem
