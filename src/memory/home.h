// What a buffer needs of its context.
#pragma once

#include "pool/pool.h"
#include "stream/stream_set.h"

namespace gpumem {

class Home {
public:
    /// `relieve_pressure` frees device memory that the context holds outside its pools.
    Home(std::shared_ptr<Device> device, uint64_t device_limit,
         const std::function<void()> &relieve_pressure);

    Device &device() const noexcept { return *device_; }
    const std::shared_ptr<Device> &shared_device() const noexcept { return device_; }
    StreamSet &streams() noexcept { return streams_; }
    Pool &pool(MemoryKind kind) noexcept { return pools_[static_cast<int>(kind)]; }
    std::span<Pool> pools() noexcept { return pools_; }

private:
    std::shared_ptr<Device> device_;
    StreamSet streams_;
    std::array<Pool, 3> pools_;
};

} // namespace gpumem
