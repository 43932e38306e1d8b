// Where a pool's memory comes from.
#pragma once

#include "pool/arena.h"
#include "stream/device.h"

namespace gpumem {

enum class MemoryKind : uint8_t {
    device = GPUMEM_MEMORY_DEVICE,
    pinned = GPUMEM_MEMORY_PINNED,
    managed = GPUMEM_MEMORY_MANAGED
};

inline MemoryKind memory_kind_from(uint32_t kind) {
    if (kind > GPUMEM_MEMORY_MANAGED) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "unknown memory kind ", kind);
    }
    return static_cast<MemoryKind>(kind);
}

/// The pool's mutex is held for every call, except where noted.
class Backing {
public:
    Backing() = default;
    Backing(const Backing &) = delete;
    Backing &operator=(const Backing &) = delete;
    /// Gives everything back. No work may be pending on it.
    virtual ~Backing() = default;

    /// The best that the device offers for a kind of memory.
    static std::unique_ptr<Backing> choose(Device &device, MemoryKind kind);

    /// Makes a hole for the request in `arena`, and allocates from it. It may take up to `room`
    /// bytes from the driver. Empty if that is too little, or if the driver has no more.
    virtual Allocation supply(Arena &arena, SizeClass size_class, const Request &request,
                              uint64_t room, PendingWork &heir) = 0;

    /// Gives back idle memory whose work is known to have ended, down to `keep_bytes` reserved.
    /// `pool_lock` is let go of around any driver call that waits for the device.
    virtual void release_idle(Arena &arena, uint64_t keep_bytes,
                              std::unique_lock<std::mutex> &pool_lock) = 0;

    // These two need no lock.
    uint64_t reserved_bytes() const noexcept { return reserved_.load(std::memory_order_relaxed); }
    uint64_t peak_reserved_bytes() const noexcept { return peak_.load(std::memory_order_relaxed); }

protected:
    void note_reserved(uint64_t bytes) noexcept {
        peak_ = std::max(peak_reserved_bytes(), reserved_ += bytes);
    }
    void note_released(uint64_t bytes) noexcept { reserved_ -= bytes; }

private:
    std::atomic<uint64_t> reserved_{0};
    std::atomic<uint64_t> peak_{0};
};

} // namespace gpumem
