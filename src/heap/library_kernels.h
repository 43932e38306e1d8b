// The kernels that the library carries: those of kernels/library_kernels.cu.
#pragma once

#include "base/lock_order.h"
#include "launch/loaded_code.h"

namespace gpumem {

class LibraryKernels {
public:
    enum Name : uint8_t { inspect_block, measure_blocks, sum_groups, spread_sums, pack_blocks };

    explicit LibraryKernels(Device &device) noexcept : device_(device) {}

    /// Call before `enqueue`. The first time, the driver waits for the whole device.
    void load();

    /// Work that is not tracked, so wait for it. The device's context must be current. Every
    /// parameter is 64 bits wide.
    void enqueue(Name name, uint64_t threads, CUstream stream,
                 std::initializer_list<uint64_t> arguments);

private:
    struct Loaded {
        explicit Loaded(Device &device);
        LoadedCode code;
        std::array<CUfunction, pack_blocks + 1> functions;
    };

    Device &device_;
    Mutex<LockRank::leaf> mutex_;
    std::unique_ptr<Loaded> loaded_; // never changes once set
};

} // namespace gpumem
