// The pinned host memory in which a region's bytes are saved.
#pragma once

#include "base/range.h"
#include "device/device.h"

#include <functional>
#include <vector>

namespace gpumem {

/// It is not the pinned pool's, because the driver makes pinned memory on one thread. Ordinary huge
/// pages that several threads have touched are registered about five times as fast.
class HostMemory {
public:
    /// Each chunk is registered by itself, and no copy may cross from one into the next.
    static constexpr uint64_t chunk_size = 256 * mebibyte;

    explicit HostMemory(Device &device) noexcept : device_(device) {}
    HostMemory(const HostMemory &) = delete;
    HostMemory &operator=(const HostMemory &) = delete;
    ~HostMemory() { shrink_to(0); }

    /// Readable from any thread.
    uint64_t size() const noexcept { return size_; }
    uint64_t address_of(uint64_t offset) const noexcept {
        return chunks_[offset / chunk_size].begin + offset % chunk_size;
    }

    /// Gets room for `size` bytes, with no more than a chunk to spare. As each chunk becomes
    /// usable, it calls `use(end)` with the offset at which that ends. The bytes are not kept.
    void prepare(uint64_t size, const std::function<void(uint64_t)> &use);

    /// Frees the chunks that end past `size`. The driver waits for the whole device in that.
    void shrink_to(uint64_t size) noexcept;

private:
    void grow(uint64_t size, const std::function<void(uint64_t)> &use);

    Device &device_;
    std::vector<Range> chunks_; // all but the last are of the full size
    std::atomic<uint64_t> size_{0};
};

} // namespace gpumem
