// Tells a stream from an earlier one that had the same address.
#pragma once

#include "base/range.h"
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
    static uint64_t name_of(CUstream stream) noexcept {
        if (stream == CU_STREAM_PER_THREAD) [[unlikely]] {
            return name_of_this_threads();
        }
        return to_address(stream == nullptr ? CU_STREAM_LEGACY : stream);
    }
    static StreamIdentity of(Device &device, CUstream stream) {
        const uint64_t name = name_of(stream);
        return {name, name == to_address(CU_STREAM_LEGACY) ? 1 : ask_for_id(device, stream)};
    }

    bool differs_from(uint64_t earlier_id) const noexcept {
        return id != earlier_id && id != 0 && earlier_id != 0;
    }
    /// As `differs_from`, but an earlier id that is not known may be any other stream's.
    bool is_other_than(uint64_t earlier_id) const noexcept { return id != earlier_id && id != 0; }

private:
    static uint64_t name_of_this_threads() noexcept;
    static uint64_t ask_for_id(Device &device, CUstream stream);
};

} // namespace gpumem
