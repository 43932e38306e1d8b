// Copies in which pinned or managed memory meets the memory of another device's context.
#pragma once

#include "transfer/box.h"
#include "transfer/part.h"

namespace gpumem {

/// The buffers at the two ends of a copy. Null stands for the caller's memory.
struct CopyRoute {
    const Buffer *to;
    const Buffer *from;

    /// Whether one driver call on `runner` can make the copy. Pinned and managed memory need no
    /// peer access for that, if the other end is the runner's own.
    bool runs_on(Device &runner) const {
        return is_open(to, from, runner) && is_open(from, to, runner);
    }
    /// Fails unless it does, and opens both ends to the runner.
    void require_runs_on(Device &runner) const;

    /// Whether the stream is on the device of the pinned or managed end, and cannot reach the
    /// device memory at the other.
    bool needs_relay(const Stream *stream) const;
    /// Checks that such a copy can be queued.
    void require_relay(const Stream &stream) const;

    /// The context that lends scratch memory, and with a null stream runs the copy too.
    ContextMemory &context_for(const Stream *stream) const;

private:
    static bool is_open(const Buffer *end, const Buffer *other_end, Device &runner) {
        return end == nullptr || end->is_reachable_from(runner) ||
               (other_end != nullptr && &other_end->device() == &runner &&
                is_open_without_access(*end));
    }
    static bool is_open_without_access(const Buffer &buffer);
};

/// Queues a copy that needs a relay. It stops on the way in the memory of the stream's device,
/// since the driver's call for two devices takes only device memory. The parts span the box's two
/// ends.
void relay_copy(const Part &destination, const Part &source, const BoxCopy &box, Stream &stream);

} // namespace gpumem
