// What every part of the adapter uses.
#pragma once

#include <atomic>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <gpumem.h>
#include <mutex>
#include <thread>

namespace gpumem_torch {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;
using caching::CUDAAllocator;
using caching::DeviceStats;

/// The id that stands for no private pool.
inline constexpr MempoolId_t default_pool{0, 0};

[[noreturn]] inline void fail(gpumem_status_t status) {
    const std::string message = gpumem_last_error_message();
    TORCH_CHECK_WITH(OutOfMemoryError, status != GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY,
                     "CUDA out of memory. gpumem: ", message);
    if (status == GPUMEM_ERROR_DEVICE_FAULT) {
        C10_CUDA_CHECK(cudaDeviceSynchronize()); // Programs know a fault by PyTorch's own error.
    }
    C10_THROW_ERROR(Error,
                    c10::str("CUDA error in gpumem (", gpumem_status_name(status), "): ", message));
}

inline void check(gpumem_status_t status) {
    if (C10_UNLIKELY(status != GPUMEM_SUCCESS)) {
        fail(status);
    }
}

template <typename Struct>
Struct sized() {
    Struct result{};
    result.struct_size = sizeof result;
    return result;
}

inline uintptr_t number_of(const void *address) {
    return reinterpret_cast<uintptr_t>(address);
}

/// What PyTorch's statistics count for a request.
inline size_t counted_size(size_t size) {
    constexpr size_t unit = 512;
    return (size + unit - 1) / unit * unit;
}

/// Whether PyTorch's statistics count a request under "large_pool".
inline bool is_large(size_t size) {
    return size > (size_t{1} << 20);
}

/// For sections of a few instructions on the path of every tensor.
class SpinLock {
public:
    void lock() noexcept {
        while (is_held_.exchange(true, std::memory_order_acquire)) {
            std::this_thread::yield();
        }
    }
    void unlock() noexcept { is_held_.store(false, std::memory_order_release); }

private:
    std::atomic<bool> is_held_{false};
};

} // namespace gpumem_torch
