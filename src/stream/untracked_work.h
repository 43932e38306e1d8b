// Work that gpumem never sees queued, and can only mark as a whole.
#pragma once

#include "order/mark.h"
#include "stream/captures.h"

namespace gpumem {

class UntrackedWork {
public:
    /// No capture begins on the device while it holds a ticket.
    struct Permit {
        bool is_given = false;
        Captures::Ticket ticket;

        explicit operator bool() const noexcept { return is_given; }
    };

    UntrackedWork() = default;
    UntrackedWork(const UntrackedWork &) = delete;
    UntrackedWork &operator=(const UntrackedWork &) = delete;
    virtual ~UntrackedWork() = default;

    /// Refused if a mark could disturb a graph capture. The next four calls need it.
    virtual Permit permit_marking() = 0;

    /// Adds a mark for everything that has been queued.
    virtual void mark(MarkSet &out) = 0;
    /// Waits for everything that has been queued, for a caller that could not mark it.
    virtual void wait() = 0;
    /// For a caller that could do neither. The mark ends once the driver can tell that it has.
    virtual void mark_after_failure(MarkSet &out) = 0;
    /// Whether nothing is running, where the driver can tell that with no mark.
    virtual bool is_idle() { return false; }

    /// False if a mark ends only when somebody waits for it, which waits for the whole device.
    virtual bool marks_end_unaided() const noexcept { return true; }
    /// Whether so many such marks are open that no more should be made for the sake of tightness.
    virtual bool has_too_many_marks() noexcept { return false; }

    /// Whether its marks no longer cover new work, as its stream must not be touched any more.
    virtual bool is_forgotten() { return false; }

    /// Whether it has all ended, and no more can come.
    virtual bool is_over() { return false; }
};

} // namespace gpumem
