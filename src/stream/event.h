// The events that users make.
#pragma once

#include "base/handle_table.h"
#include "stream/stream_set.h"

namespace gpumem {

class Event {
public:
    static constexpr HandleType handle_type = HandleType::event;

    Event(AnyRef context, StreamSet &streams, unsigned flags);
    Event(AnyRef context, StreamSet &streams, CUevent borrowed);

    Device &device() const noexcept { return event_.device(); }
    StreamSet &streams() const noexcept { return streams_; }
    const DriverEvent &driver_event() const noexcept { return event_; }

    void wait(const Deadline &deadline) const { event_.wait(deadline); }

    /// Waits for both.
    double seconds_since(const Event &start) const;

private:
    AnyRef context_;
    StreamSet &streams_;
    DriverEvent event_;
};

} // namespace gpumem
