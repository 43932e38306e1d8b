// The allocator's state for each device, and which of them an address belongs to.
#pragma once

#include "history.hpp"
#include "native_pools.hpp"
#include "statistics.hpp"

namespace gpumem_torch {

struct Device {
    Device(DeviceIndex index, CUDAAllocator &native)
        : pool(index), history(pool, native), pools(pool, native) {}

    c10::Device name() const { return {c10::DeviceType::CUDA, pool.device()}; }

    DevicePool pool;
    Statistics statistics{pool};
    History history;
    NativePools pools;
};

class PerDeviceAllocator : public Forwarding {
public:
    explicit PerDeviceAllocator(CUDAAllocator &native) : Forwarding(native) {
        for (size_t index = 0; index < devices_.size(); ++index) {
            devices_[index] = std::make_unique<Device>(static_cast<DeviceIndex>(index), native);
        }
    }

    void init(int device_count) override {
        target_.init(device_count);
        device_count_ = device_count;
    }

protected:
    Device &on(DeviceIndex index) {
        TORCH_CHECK(index >= 0 && index < c10::cuda::device_count(), "Invalid device argument ",
                    static_cast<int>(index));
        return *devices_[static_cast<unsigned char>(index)];
    }
    Device &current() {
        return C10_LIKELY(device_count_.load(std::memory_order_relaxed) == 1)
                   ? *devices_[0]
                   : on(c10::cuda::current_device());
    }
    Device &owner_of(const gpumem_pointer_info_t &info) {
        return *devices_[static_cast<size_t>(info.device)];
    }
    static cudaStream_t stream_of(const Device &device) {
        return c10::cuda::getCurrentCUDAStream(device.pool.device()).stream();
    }
    template <typename Visitor>
    void for_each_device(Visitor &&visit) {
        std::for_each_n(devices_.begin(), device_count_.load(),
                        [&](auto &device) { visit(*device); });
    }

    bool is_segment(const void *address) {
        bool found = false;
        if (C10_UNLIKELY(DevicePool::may_be_segment(address))) {
            for_each_device(
                [&](Device &device) { found = found || device.pool.is_segment(address); });
        }
        return found;
    }

    /// The size is 0 for the tensors of PyTorch's own allocator.
    gpumem_pointer_info_t find(const void *address) {
        auto info = sized<gpumem_pointer_info_t>();
        if (!is_segment(address)) {
            gpumem_pointer_get_info(const_cast<void *>(address), &info);
        }
        return info;
    }

private:
    std::atomic<int> device_count_{0};
    std::array<std::unique_ptr<Device>, C10_COMPILE_TIME_MAX_GPUS> devices_;
};

} // namespace gpumem_torch
