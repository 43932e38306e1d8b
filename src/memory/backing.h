// The one seam between a buffer and memory that is not simply a block of a pool.
#pragma once

#include "device/device.h"
#include "order/deferred_release.h"
#include "order/pending_work.h"

namespace gpumem {

class GrowableMapping;

/// It lives as long as its buffer and that buffer's slices, and is then released like any other
/// DeferredRelease.
class Backing : public DeferredRelease {
public:
    /// Called as the buffer goes, with any work that the buffer kept itself. Returns the worker
    /// that is to release it, unless a blocking free does. Null means that it can be destroyed at
    /// once.
    virtual Worker *begin_release(PendingWork &work) noexcept = 0;

    /// Called before work on a peer uses the memory. The pool may have gained that peer since.
    virtual void admit(const Device & /*peer*/) {}

    /// Null unless the memory can grow where it is.
    virtual GrowableMapping *growable_mapping() noexcept { return nullptr; }
};

} // namespace gpumem
