// What PyTorch has of one device: gpumem's shared context, its graphs' pools and its statistics.
#pragma once

#include <algorithm>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <functional>
#include <gpumem.h>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

namespace gpumem_torch {

using c10::CachingDeviceAllocator::DeviceStats;

inline void check(gpumem_status_t status) {
    TORCH_CHECK_WITH(OutOfMemoryError, status != GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY,
                     "CUDA out of memory. gpumem: ", gpumem_last_error_message());
    TORCH_CHECK(status == GPUMEM_SUCCESS, "CUDA error in gpumem (", gpumem_status_name(status),
                "): ", gpumem_last_error_message());
}

/// PyTorch's statistics count in these units, and its kernels have always had this much room.
inline size_t rounded(size_t size) {
    constexpr size_t unit = 512;
    return size > SIZE_MAX - unit ? size : (size + unit - 1) / unit * unit;
}

/// Never destroyed, since tensors are freed at any point of the exit.
class DevicePool {
public:
    explicit DevicePool(c10::DeviceIndex device) : device_(device) {}

    /// The first call starts the device's primary context. Other devices are left alone.
    gpumem_context_t context() {
        const std::lock_guard lock(mutex_);
        return locked_context();
    }

    /// Sets `*out` and returns the status, so that the caller can tell observers of a shortage.
    gpumem_status_t allocate(size_t size, cudaStream_t stream, bool is_external, void **out) {
        gpumem_status_t status = try_allocating(size, stream, is_external, out);
        if (status == GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY && drop_external_pool()) {
            status = try_allocating(size, stream, is_external, out);
        }
        const std::lock_guard lock(mutex_);
        if (status == GPUMEM_SUCCESS) {
            count(size, &c10::CachingAllocator::Stat::increase);
        }
        stats_.num_ooms += status == GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY ? 1 : 0;
        return status;
    }

    void note_freed(size_t size) {
        const std::lock_guard lock(mutex_);
        count(size, &c10::CachingAllocator::Stat::decrease);
    }

    /// Allocations on the streams that `filter` accepts come from the pool, until `end_diverting`.
    void begin_diverting(c10::MempoolId_t id, std::function<bool(cudaStream_t)> filter) {
        const std::lock_guard lock(mutex_);
        for (const Diversion &open : diversions_) {
            TORCH_CHECK(open.id != id, "gpumem: that memory pool is already being allocated to");
        }
        const gpumem_private_pool_t pool = locked_hold(id);
        diversions_.push_back({id, pool, std::move(filter)});
        check(gpumem_context_begin_foreign_capture(context_));
    }

    void end_diverting(c10::MempoolId_t id) {
        const std::lock_guard lock(mutex_);
        const auto open = std::find_if(diversions_.begin(), diversions_.end(),
                                       [id](const Diversion &each) { return each.id == id; });
        TORCH_CHECK(open != diversions_.end(),
                    "gpumem: that memory pool is not being allocated to");
        diversions_.erase(open);
        check(gpumem_context_end_foreign_capture(context_));
    }

    void hold(c10::MempoolId_t id) {
        const std::lock_guard lock(mutex_);
        locked_hold(id);
    }

    /// Destructors call this, so it neither waits nor throws.
    void release(c10::MempoolId_t id) {
        const std::lock_guard lock(mutex_);
        const auto found = pools_.find(id);
        if (found == pools_.end() || --found->second.holders != 0) {
            return;
        }
        // A graph whose capture failed is destroyed without an end to its diversion.
        const auto open = std::find_if(diversions_.begin(), diversions_.end(),
                                       [id](const Diversion &each) { return each.id == id; });
        if (open != diversions_.end()) {
            diversions_.erase(open);
            gpumem_context_end_foreign_capture(context_);
        }
        gpumem_private_pool_free_async(found->second.pool);
        pools_.erase(found);
    }

    int holders_of(c10::MempoolId_t id) {
        const std::lock_guard lock(mutex_);
        const auto found = pools_.find(id);
        return found == pools_.end() ? 0 : found->second.holders;
    }

    /// After a fault the pages still go back, and PyTorch's next call reports the fault.
    void empty_cache() {
        if (const std::lock_guard lock(mutex_); !diversions_.empty()) {
            return; // A trim waits for the device, which would ruin a capture.
        }
        drop_external_pool();
        if (const gpumem_context_t context = started_context()) {
            const gpumem_status_t status = gpumem_context_trim(context, 0);
            check(gpumem_status_is_fatal(status) != 0 ? GPUMEM_SUCCESS : status);
        }
    }

    /// All zero, and no limit, until the device is used.
    gpumem_pool_stats_t pool_stats() {
        gpumem_pool_stats_t figures{};
        figures.struct_size = sizeof figures;
        figures.limit_bytes = UINT64_MAX;
        if (const gpumem_context_t context = started_context()) {
            gpumem_context_get_stats(context, GPUMEM_MEMORY_DEVICE, &figures);
        }
        return figures;
    }

    /// What is allocated is PyTorch's own. What is reserved is the whole pool's, which others
    /// share.
    DeviceStats stats() {
        const gpumem_pool_stats_t figures = pool_stats();
        const std::lock_guard lock(mutex_);
        DeviceStats result = stats_;
        result.active = result.allocation;
        result.active_bytes = result.allocated_bytes;
        result.reserved_bytes[0].current = static_cast<int64_t>(figures.reserved_bytes);
        result.reserved_bytes[0].peak = static_cast<int64_t>(figures.peak_reserved_bytes);
        result.max_split_size = -1;
        return result;
    }

    void reset_peaks() {
        reset(&c10::CachingAllocator::Stat::reset_peak);
        if (const gpumem_context_t context = started_context()) {
            check(gpumem_context_reset_peaks(context));
        }
    }

    void reset_totals() {
        reset(&c10::CachingAllocator::Stat::reset_accumulated);
        const std::lock_guard lock(mutex_);
        stats_.num_ooms = 0;
    }

private:
    struct HeldPool {
        gpumem_private_pool_t pool = nullptr;
        int holders = 0;
    };
    struct Diversion {
        c10::MempoolId_t id;
        gpumem_private_pool_t pool;
        std::function<bool(cudaStream_t)> filter;
    };

    gpumem_context_t started_context() {
        const std::lock_guard lock(mutex_);
        return context_;
    }

    gpumem_context_t locked_context() {
        if (context_ == nullptr) {
            gpumem_context_options_t options{};
            options.struct_size = sizeof options;
            options.flags = GPUMEM_CONTEXT_SHARED;
            options.device = static_cast<unsigned char>(device_);
            check(gpumem_context_create(&options, &context_));
        }
        return context_;
    }

    gpumem_private_pool_t locked_hold(c10::MempoolId_t id) {
        HeldPool &held = pools_[id];
        if (held.pool == nullptr) {
            check(gpumem_private_pool_create(locked_context(), &held.pool));
        }
        ++held.holders;
        return held.pool;
    }

    /// The lock is not held in gpumem, which may wait, or call back code that frees tensors.
    gpumem_status_t try_allocating(size_t size, cudaStream_t stream, bool is_external, void **out) {
        for (;;) {
            std::unique_lock lock(mutex_);
            const gpumem_context_t context = locked_context();
            const gpumem_private_pool_t pool = locked_private_pool(stream, is_external);
            lock.unlock();
            if (pool == nullptr) {
                return gpumem_pointer_alloc(context, rounded(size), stream, out);
            }
            const gpumem_status_t status =
                gpumem_private_pool_alloc(pool, rounded(size), stream, out);
            if (status != GPUMEM_ERROR_INVALID_HANDLE) { // or else another thread has just freed it
                return status;
            }
        }
    }

    /// A stream that PyTorch did not make can be destroyed with no word, so gpumem must not hold
    /// it.
    gpumem_private_pool_t locked_private_pool(cudaStream_t stream, bool is_external) {
        for (auto open = diversions_.rbegin(); open != diversions_.rend(); ++open) {
            if (open->filter(stream)) {
                return open->pool;
            }
        }
        if (is_external && external_pool_ == nullptr) {
            check(gpumem_private_pool_create(context_, &external_pool_));
        }
        return is_external ? external_pool_ : nullptr;
    }

    bool drop_external_pool() {
        const std::lock_guard lock(mutex_);
        const bool had_one = external_pool_ != nullptr;
        gpumem_private_pool_free_async(std::exchange(external_pool_, nullptr));
        return had_one;
    }

    void count(size_t size, void (c10::CachingAllocator::Stat::*change)(size_t)) {
        using c10::CachingAllocator::StatType;
        constexpr size_t largest_small = size_t{1} << 20;
        for (const StatType type :
             {StatType::AGGREGATE,
              size <= largest_small ? StatType::SMALL_POOL : StatType::LARGE_POOL}) {
            const auto index = static_cast<size_t>(type);
            (stats_.allocation[index].*change)(1);
            (stats_.allocated_bytes[index].*change)(rounded(size));
            (stats_.requested_bytes[index].*change)(size);
        }
    }

    void reset(void (c10::CachingAllocator::Stat::*change)()) {
        const std::lock_guard lock(mutex_);
        for (auto *kind : {&stats_.allocation, &stats_.allocated_bytes, &stats_.requested_bytes}) {
            for (c10::CachingAllocator::Stat &stat : *kind) {
                (stat.*change)();
            }
        }
    }

    c10::DeviceIndex device_;
    std::mutex mutex_;
    gpumem_context_t context_ = nullptr;
    gpumem_private_pool_t external_pool_ = nullptr;
    std::map<c10::MempoolId_t, HeldPool> pools_;
    std::vector<Diversion> diversions_;
    DeviceStats stats_;
};

} // namespace gpumem_torch
