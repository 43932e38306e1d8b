// Tells a stream from an earlier one that had the same address.
#pragma once

#include "device/device.h"

namespace gpumem {

struct StreamIdentity {
    /// The same for all calls on one stream. A later stream can have it again.
    uint64_t name;
    /// No other stream with that name ever has it. 0 if the driver cannot be asked: during a
    /// capture of the stream, which the question would ruin, and after a fault.
    uint64_t id;

    /// Makes no driver call. NULL and the legacy stream have one name, and the per-thread stream
    /// has another on each thread.
    static uint64_t name_of(CUstream stream) noexcept;
    static StreamIdentity of(Device &device, CUstream stream);

    bool differs_from(uint64_t earlier_id) const noexcept {
        return id != earlier_id && id != 0 && earlier_id != 0;
    }
};

} // namespace gpumem
