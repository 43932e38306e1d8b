// The private pools of graphs and of torch.cuda.MemPool, for one device.
//
// Graph trees depend on exactly how PyTorch's own allocator splits, saves and restores such a pool.
// So that allocator keeps them, and gets their segments from gpumem.
#pragma once

#include "device_pool.hpp"
#include "forwarding.hpp"

#include <c10/util/ScopeExit.h>

namespace gpumem_torch {

/// Where one pool's segments come from: gpumem, or the user's allocator. Those of the user's count
/// in gpumem's statistics and against its limit too.
class SegmentSource final : public Forwarding {
public:
    /// While this is set, the thread's requests are served only from what a pool has.
    static inline thread_local bool refuses = false;

    SegmentSource(DevicePool &pool, CUDAAllocator &native, std::shared_ptr<CUDAAllocator> users)
        : Forwarding(users ? *users : native), pool_(pool), users_(std::move(users)) {}

    bool is_the_users() const { return users_ != nullptr; }

    void *raw_alloc(size_t size) override {
        return supply(size, [&] { return users_->raw_alloc(size); });
    }
    void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
        return supply(size, [&] { return users_->raw_alloc_with_stream(size, stream); });
    }

    void raw_delete(void *address) override {
        if (!users_) {
            pool_.free_segment(address);
            return;
        }
        std::unique_lock lock(mutex_);
        const int64_t size = sizes_.extract(address).mapped();
        lock.unlock();
        gpumem_context_count_outside_memory(pool_.context(), -size);
        users_->raw_delete(address);
    }

private:
    template <typename Allocate>
    void *supply(size_t size, Allocate &&allocate_from_users) {
        if (refuses || !users_) {
            return refuses ? nullptr : pool_.allocate_segment(size);
        }
        const auto bytes = static_cast<int64_t>(size);
        const gpumem_status_t status = gpumem_context_count_outside_memory(pool_.context(), bytes);
        if (status == GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY) {
            return nullptr;
        }
        check(status);
        auto undo = c10::make_scope_exit(
            [&] { gpumem_context_count_outside_memory(pool_.context(), -bytes); });
        void *address = allocate_from_users();
        if (address != nullptr) {
            const std::lock_guard lock(mutex_);
            sizes_.emplace(address, bytes);
            undo.release();
        }
        return address;
    }

    DevicePool &pool_;
    std::shared_ptr<CUDAAllocator> users_;
    std::mutex mutex_;
    std::map<void *, int64_t> sizes_;
};

/// The mutex is never held in a call to PyTorch's allocator, which can call the user's code.
class NativePools {
public:
    NativePools(DevicePool &pool, CUDAAllocator &native) : pool_(pool), native_(native) {}

    /// Whether PyTorch's allocator has ever had a pool here.
    bool is_used() const { return is_used_; }

    /// Whether an allocation on this thread and stream belongs to a pool.
    bool takes(cudaStream_t stream) {
        if (C10_LIKELY(!is_diverting_.load(std::memory_order_acquire))) {
            return false;
        }
        const std::lock_guard lock(mutex_);
        return std::any_of(diversions_.begin(), diversions_.end(),
                           [&](const auto &each) { return each.second(stream); });
    }

    /// While this is set, the thread may hold the lock of PyTorch's allocator. That frees sent
    /// tensors in the middle of an allocation.
    static inline thread_local bool is_allocating = false;

    /// Null in a shortage.
    void *allocate(size_t size, cudaStream_t stream) {
        const auto restore = c10::make_scope_exit(
            [before = std::exchange(is_allocating, true)] { is_allocating = before; });
        try {
            return native_.raw_alloc_with_stream(size, stream);
        } catch (const c10::OutOfMemoryError &) {
            return nullptr;
        }
    }

    /// From the idle memory of the pools that were made with `use_on_oom`, or null.
    void *borrow(size_t size, cudaStream_t stream) {
        std::unique_lock lock(mutex_);
        const std::vector<MempoolId_t> lenders = lenders_;
        lock.unlock();
        void *address = nullptr;
        for (auto id = lenders.begin(); id != lenders.end() && address == nullptr; ++id) {
            if (is_diverted_to(*id)) {
                continue;
            }
            native_.beginAllocateToPool(device(), *id,
                                        [](cudaStream_t) { return SegmentSource::refuses; });
            SegmentSource::refuses = true;
            const auto restore = c10::make_scope_exit([&] {
                SegmentSource::refuses = false;
                native_.endAllocateToPool(device(), *id);
                native_.releasePool(device(), *id);
            });
            address = allocate(size, stream);
        }
        return address;
    }

    void hold(MempoolId_t id, std::shared_ptr<CUDAAllocator> users) {
        std::unique_lock lock(mutex_);
        for (auto each = pools_.begin(); each != pools_.end();) {
            each = each->second.source.expired() && each->second.holders == 0 ? pools_.erase(each)
                                                                              : std::next(each);
        }
        std::shared_ptr<SegmentSource> source;
        if (Held &held = pools_[id]; held.source.expired()) {
            held.source = source =
                std::make_shared<SegmentSource>(pool_, native_, std::move(users));
        }
        is_used_ = true;
        lock.unlock();
        if (keeps_pools()) {
            native_.createOrIncrefPool(device(), id, source);
        }
        lock.lock();
        ++pools_[id].holders;
    }

    /// Destructors call this.
    void release(MempoolId_t id) {
        native_.releasePool(device(), id);
        std::unique_lock lock(mutex_);
        Held &held = pools_[id];
        if (--held.holders != 0) {
            return;
        }
        const std::shared_ptr<SegmentSource> source = held.source.lock();
        lock.unlock();
        // A graph whose capture failed is destroyed without an end to its diversion.
        if (is_diverted_to(id)) {
            end_diverting(id);
        }
        // The idle segments go back to gpumem at once, where any library's shortage finds them.
        if (source && !source->is_the_users() && !is_diverting_) {
            try {
                native_.emptyCache(id);
            } catch (const c10::Error &) { // NOLINT(bugprone-empty-catch): a fault, which stays
            }
        }
    }

    /// PyTorch calls this before it begins a capture, so this is where gpumem is told of one.
    void begin_diverting(MempoolId_t id, StreamFilter filter) {
        const gpumem_context_t context = pool_.context();
        hold(id, nullptr);
        const auto extra_hold = c10::make_scope_exit([&] {
            if (keeps_pools()) {
                native_.releasePool(device(), id);
            }
        });
        native_.beginAllocateToPool(device(), id, filter);
        const std::lock_guard announcing(announcing_);
        check(gpumem_context_begin_foreign_capture(context));
        const std::lock_guard lock(mutex_);
        diversions_.emplace(id, std::move(filter));
        is_diverting_ = true;
    }

    void end_diverting(MempoolId_t id) {
        native_.endAllocateToPool(device(), id);
        const std::lock_guard announcing(announcing_);
        const std::lock_guard lock(mutex_);
        if (diversions_.erase(id) != 0) {
            is_diverting_ = !diversions_.empty();
            check(gpumem_context_end_foreign_capture(pool_.context()));
        }
    }

    bool is_diverted_to(MempoolId_t id) {
        const std::lock_guard lock(mutex_);
        return diversions_.count(id) != 0;
    }
    /// Whether a graph or a MemPool still has the pool.
    bool is_held(MempoolId_t id) {
        const std::lock_guard lock(mutex_);
        const auto known = pools_.find(id);
        return known != pools_.end() && known->second.holders != 0;
    }

    void set_lending(MempoolId_t id, bool lends) {
        const std::lock_guard lock(mutex_);
        lenders_.erase(std::remove(lenders_.begin(), lenders_.end(), id), lenders_.end());
        if (lends) {
            lenders_.push_back(id);
        }
    }

    /// Trims gpumem's pool, unless that could ruin a capture. `stream` is this thread's.
    void trim(cudaStream_t stream) {
        const std::lock_guard announcing(announcing_);
        if (!is_diverting_) {
            pool_.trim();
            return;
        }
        // A capture takes only the streams that are being captured. So if the one diversion takes
        // another stream, it is a use_mem_pool.
        std::unique_lock lock(mutex_);
        const bool is_alone = diversions_.size() == 1;
        lock.unlock();
        cudaStreamCaptureStatus status = cudaStreamCaptureStatusActive;
        if (is_alone && takes(stream)) {
            C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
        }
        if (status == cudaStreamCaptureStatusNone) {
            check(gpumem_context_end_foreign_capture(pool_.context()));
            const auto resume = c10::make_scope_exit(
                [&] { gpumem_context_begin_foreign_capture(pool_.context()); });
            pool_.trim();
        }
    }

private:
    struct Held {
        std::weak_ptr<SegmentSource>
            source; // It lives as long as PyTorch's allocator has the pool.
        int holders = 0;
    };

    DeviceIndex device() const { return pool_.device(); }
    /// The backend cudaMallocAsync leaves a graph's memory to the driver.
    bool keeps_pools() const { return native_.name() == "native"; }

    DevicePool &pool_;
    CUDAAllocator &native_;
    std::atomic<bool> is_used_{false};
    std::atomic<bool> is_diverting_{false};

    std::mutex announcing_; // keeps a capture from beginning during a trim
    std::mutex mutex_;
    std::map<MempoolId_t, Held> pools_;
    std::map<MempoolId_t, StreamFilter> diversions_;
    std::vector<MempoolId_t> lenders_;
};

} // namespace gpumem_torch
