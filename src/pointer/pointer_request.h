// What is asked for when a raw pointer is allocated.
#pragma once

#include "driver/driver.h"
#include "pool/request.h"

namespace gpumem {

/// Which work a freed pointer's memory must outlast before another stream gets it.
enum class PointerOrder : uint8_t {
    stream, // that of its own stream
    device, // all that was queued on the device
    any     // the same, and it has no stream of its own that could get it sooner
};

struct PointerRequest {
    /// PyTorch and CuPy give multiples of this, and kernels that were written for them count on it.
    static constexpr uint64_t frameworks_granule = 512;

    uint64_t size;
    CUstream stream;
    PointerOrder order;
    const char *label; // the caller's, or null
    uint64_t alignment = BlockHeap::granule;

    Request for_pool(const char *lasting_label) const noexcept {
        const uint64_t granule =
            order == PointerOrder::stream ? BlockHeap::granule : frameworks_granule;
        return {.size = size,
                .alignment = std::max(alignment, granule),
                .label = lasting_label,
                .granule = granule,
                .exposed_stream = stream == nullptr ? CU_STREAM_LEGACY : stream};
    }
};

} // namespace gpumem
