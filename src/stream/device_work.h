// All the work on a device, whichever library queued it and on whichever stream.
#pragma once

#include "order/timeline_set.h"
#include "stream/untracked_work.h"

namespace gpumem {

/// A mark touches no stream and makes none wait, but it ruins any capture that is open.
class DeviceWork final : public UntrackedWork {
public:
    DeviceWork(const std::shared_ptr<Device> &device, Captures &captures)
        : device_(*device), captures_(captures), entry_(device) {}

    Permit permit_marking() override;
    void mark(MarkSet &out) override;
    void wait() override;
    void mark_after_failure(MarkSet &out) override;
    bool marks_end_unaided() const noexcept override;
    bool has_too_many_marks() noexcept override;

private:
    Device &device_;
    Captures &captures_;
    /// Outside the context's set, since a wait for the context is not one for the device.
    TimelineSet::Entry entry_;
};

} // namespace gpumem
