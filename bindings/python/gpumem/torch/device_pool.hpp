// One device's shared context, as PyTorch uses it.
#pragma once

#include "labels.hpp"

#include <array>
#include <map>

namespace gpumem_torch {

/// Ranges of addresses: the size of each by its start.
using Ranges = std::map<uintptr_t, size_t>;

/// Never destroyed, since tensors are freed at any point of the exit.
class DevicePool {
public:
    explicit DevicePool(DeviceIndex device) : device_(device) {}

    DeviceIndex device() const { return device_; }

    /// The first call starts the device's primary context. Other devices are left alone.
    gpumem_context_t context() {
        const gpumem_context_t context = started_context();
        return C10_LIKELY(context != nullptr) ? context : start();
    }
    gpumem_context_t started_context() const { return context_.load(std::memory_order_acquire); }

    gpumem_status_t allocate(size_t size, cudaStream_t stream, void **out) {
        gpumem_pointer_options_t options = tensor_options();
        options.region = current_region();
        return gpumem_pointer_alloc_with_options(context(), size, stream, &options, out);
    }

    /// Memory for PyTorch's own allocator to cut up. Null in a shortage.
    void *allocate_segment(size_t size) {
        // A graph's replays are never seen to end, which is what private pools are for. One that
        // is already freed gives the segment back to the context as soon as that is freed too.
        gpumem_private_pool_t pool = nullptr;
        const gpumem_region_t region = current_region();
        check(region != nullptr ? gpumem_private_pool_create_in(region, &pool)
                                : gpumem_private_pool_create(context(), &pool));
        const gpumem_pointer_options_t options = tensor_options();
        void *address = nullptr;
        const gpumem_status_t status =
            gpumem_private_pool_alloc_with_options(pool, size, nullptr, &options, &address);
        gpumem_private_pool_free_async(pool);
        if (status == GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY) {
            return nullptr;
        }
        check(status);
        const std::lock_guard lock(mutex_);
        segments_.emplace(number_of(address), size);
        ++segments_like(address);
        return address;
    }

    void free_segment(void *address) {
        {
            const std::lock_guard lock(mutex_);
            segments_.erase(number_of(address));
            --segments_like(address);
        }
        gpumem_pointer_free_async(address);
    }

    /// If segments have been freed, waits for the device as cudaFree would, and lets the pool reuse
    /// them. The blocking free of any private pool does that. Destructors call this.
    void reclaim_segments() {
        gpumem_private_pool_t pool = nullptr;
        if (gpumem_private_pool_create(started_context(), &pool) == GPUMEM_SUCCESS) {
            gpumem_private_pool_free(pool);
        }
    }

    /// A segment's first tensor has the segment's address, but must not free it. This takes no
    /// lock, and is false for nearly all other addresses.
    static bool may_be_segment(const void *address) {
        return segments_like(address).load(std::memory_order_relaxed) != 0;
    }
    bool is_segment(const void *address) {
        const std::lock_guard lock(mutex_);
        return segments_.count(number_of(address)) != 0;
    }
    /// The start of the segment that an address lies in, or null.
    void *segment_with(void *address) {
        const std::lock_guard lock(mutex_);
        const auto next = segments_.upper_bound(number_of(address));
        if (next == segments_.begin()) {
            return nullptr;
        }
        const size_t offset = number_of(address) - std::prev(next)->first;
        return offset < std::prev(next)->second ? static_cast<char *>(address) - offset : nullptr;
    }
    Ranges segments() {
        const std::lock_guard lock(mutex_);
        return segments_;
    }

    /// After a fault the pages still go back, and PyTorch's next call reports the fault.
    void trim() {
        if (const gpumem_context_t context = started_context()) {
            const gpumem_status_t status = gpumem_context_trim(context, 0);
            check(gpumem_status_is_fatal(status) != 0 ? GPUMEM_SUCCESS : status);
        }
    }

    /// All zero, and no limit, until the device is used.
    gpumem_pool_stats_t figures() const {
        auto figures = sized<gpumem_pool_stats_t>();
        figures.limit_bytes = UINT64_MAX;
        if (const gpumem_context_t context = started_context()) {
            gpumem_context_get_stats(context, GPUMEM_MEMORY_DEVICE, &figures);
        }
        return figures;
    }

    struct Memory {
        uint64_t free_bytes = 0;
        uint64_t total_bytes = 0;
    };
    Memory memory() { return memory_of(context()); }

    void set_fraction(double fraction) { set_fraction(context(), fraction); }

private:
    static gpumem_pointer_options_t tensor_options() {
        auto options = sized<gpumem_pointer_options_t>();
        options.flags = GPUMEM_POINTER_DEVICE_ORDERED;
        options.label = Label::current();
        return options;
    }

    /// Null outside a region's scope.
    gpumem_region_t current_region() {
        RegionScope *scope = RegionScope::innermost();
        if (C10_LIKELY(scope == nullptr)) {
            return nullptr;
        }
        std::atomic<gpumem_region_t> &known = scope->handles[static_cast<unsigned char>(device_)];
        if (known == nullptr) {
            const gpumem_context_t owner = context();
            const std::lock_guard lock(starting_);
            gpumem_region_t &region = regions_[scope->name()];
            if (region == nullptr) {
                check(gpumem_context_get_region(owner, scope->name(), &region));
            }
            known = region;
        }
        return known;
    }

    static std::atomic<uint32_t> &segments_like(const void *address) {
        static std::array<std::atomic<uint32_t>, 4096> counts_by_hash{};
        return counts_by_hash[number_of(address) * 0x9e3779b97f4a7c15 >> 52];
    }

    static Memory memory_of(gpumem_context_t context) {
        Memory memory;
        check(gpumem_context_get_device_memory(context, &memory.free_bytes, &memory.total_bytes));
        return memory;
    }

    static void set_fraction(gpumem_context_t context, double fraction) {
        const auto total = static_cast<double>(memory_of(context).total_bytes);
        check(gpumem_context_set_limit(
            context, fraction == 1 ? UINT64_MAX : static_cast<uint64_t>(fraction * total)));
    }

    gpumem_context_t start() {
        if (const std::lock_guard lock(starting_); context_ == nullptr) {
            auto options = sized<gpumem_context_options_t>();
            options.flags = GPUMEM_CONTEXT_SHARED;
            options.device = static_cast<unsigned char>(device_);
            gpumem_context_t context = nullptr;
            check(gpumem_context_create(&options, &context));
            if (const double fraction = caching::CUDAAllocatorConfig::per_process_memory_fraction();
                fraction < 1) {
                set_fraction(context, fraction);
            }
            context_ = context;
        }
        return context_;
    }

    DeviceIndex device_;
    std::mutex starting_;
    std::atomic<gpumem_context_t> context_{nullptr};
    std::map<std::string, gpumem_region_t> regions_; // under `starting_`

    std::mutex mutex_;
    Ranges segments_;
};

} // namespace gpumem_torch
