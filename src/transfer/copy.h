// Copies between buffers.
#pragma once

#include "transfer/part.h"

namespace gpumem {

/// With a null stream, it blocks.
void copy(const Part &destination, const Part &source, Stream *stream);

/// Queues a copy between any two addresses that the driver knows. Its context must be current.
void enqueue_copy(Device &device, uint64_t destination, uint64_t source, uint64_t size,
                  CUstream stream);

struct DeviceAddress {
    Device &device;
    uint64_t address;
};

/// Between two devices' own memory, on a stream of `runner`. It needs no peer access.
void enqueue_peer_copy(Device &runner, DeviceAddress destination, DeviceAddress source,
                       uint64_t size, CUstream stream);

} // namespace gpumem
