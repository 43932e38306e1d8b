// Names for points in a stream's work.
#pragma once

#include "base/deadline.h"
#include "base/range.h"
#include "base/small_vector.h"
#include "base/waiting_lines.h"

struct CUstream_st;

namespace gpumem {

class Device;
class Timeline;

/// The end of one operation. It is a plain value that is always safe to ask about, since timelines
/// are never destroyed and their sequence numbers never go back.
struct Mark {
    Timeline *timeline;
    uint64_t sequence;

    /// Whether the operation is known to have finished. Makes no driver call.
    bool is_known_done() const noexcept;

    /// Asks the driver whether the operation can no longer touch memory: it has finished, or its
    /// device is dead.
    bool has_ended() const noexcept;

    /// Throws the device's fault, or TIMEOUT.
    void wait(const Deadline &deadline) const;

    /// Makes later work on a stream of `device` start after the operation. That device's context is
    /// current. False if the operation is known to be done.
    bool queue_wait(Device &device, CUstream_st *stream) const;

    /// Asks the driver how far the timeline has come towards it, so that `is_known_done` is right
    /// for all the marks up to this one.
    void catch_up() const noexcept;

    PlaceInLine place_in_line() const noexcept { return {to_address(timeline), sequence}; }

    bool operator==(const Mark &) const = default;
};

/// The latest mark of each of some timelines, which stands for all the earlier ones.
class MarkSet {
public:
    void add(Mark mark);
    void add(const MarkSet &marks);
    void clear() noexcept;
    bool covers(Mark mark) const noexcept;
    void drop_known_done() noexcept;

    /// Asks the driver. Null if all have ended.
    const Mark *first_running() const noexcept;
    bool have_ended() const noexcept { return first_running() == nullptr; }
    void wait(const Deadline &deadline) const;
    /// For releases, to which a dead device's work is as good as finished.
    void wait_until_ended(const Deadline &deadline = Deadline::never()) const;

    bool empty() const noexcept { return marks_.empty(); }
    const Mark *begin() const noexcept { return marks_.begin(); }
    const Mark *end() const noexcept { return marks_.end(); }

private:
    SmallVector<Mark, 4> marks_;
};

} // namespace gpumem
