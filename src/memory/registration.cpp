#include "memory/registration.h"

#include "base/immortal.h"
#include "base/lock_order.h"
#include "base/process.h"
#include "memory/pointer_facts.h"

namespace gpumem {
namespace {

/// The ranges whose buffers are gone, and which the driver has not let go of yet.
class Unregistering {
public:
    using Ranges = std::list<Range>;

    /// Takes the one entry of `made`, so that it needs no memory.
    Ranges::iterator add(Ranges &made) noexcept {
        const std::lock_guard lock(mutex_);
        ranges_.splice(ranges_.begin(), made);
        return ranges_.begin();
    }
    void remove(Ranges::iterator entry) noexcept {
        const std::lock_guard lock(mutex_);
        ranges_.erase(entry);
    }
    bool overlaps(Range range) {
        const std::lock_guard lock(mutex_);
        return std::any_of(ranges_.begin(), ranges_.end(),
                           [range](Range other) { return other.overlaps(range); });
    }

private:
    Mutex<LockRank::leaf> mutex_;
    Ranges ranges_;
};

Unregistering &unregistering() noexcept {
    static Immortal<Unregistering> ranges;
    return *ranges;
}

void unregister(Device &device, uint64_t address) noexcept {
    device.release("cuMemHostUnregister", [address](const Driver &driver) {
        return driver.cuMemHostUnregister(to_pointer(address));
    });
}

} // namespace

void UndoRegistration::operator()(void *address) const noexcept {
    unregister(*device, to_address(address));
}

Registration register_host_memory(Device &device, uint64_t address, uint64_t size, bool read_only) {
    const Driver &driver = device.driver();
    if (driver.cuMemHostRegister == nullptr || driver.cuMemHostUnregister == nullptr) {
        fail(GPUMEM_ERROR_UNSUPPORTED,
             "this driver cannot register host memory (cuMemHostRegister)");
    }
    if (size > UINT64_MAX - address) {
        fail(GPUMEM_ERROR_OUT_OF_RANGE, size, " bytes at ", Hex{address},
             " overflow the address space");
    }
    const DeviceScope scope(device);
    const auto attempt = [&](unsigned flags) {
        return driver.cuMemHostRegister(to_pointer(address), size,
                                        CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
                                            flags);
    };
    CUresult result = attempt(0);
    if (result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) {
        // It may be a buffer that was just freed, in any context.
        Deadline::interruptible().poll_until([&] {
            process::require_running();
            return !unregistering().overlaps({address, address + size});
        });
        result = attempt(0);
    }
    if (result == CUDA_ERROR_INVALID_VALUE &&
        query_pointer(device, address).memory_type == CU_MEMORYTYPE_HOST) {
        result = CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED; // allocated as pinned
    }
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED &&
        read_only) {
        result = attempt(CU_MEMHOSTREGISTER_READ_ONLY); // such as a file mapped for reading
    }
    if (result != CUDA_SUCCESS && !is_sticky(result)) {
        const Error error =
            driver.error(result, text("registering ", size, " bytes at ", Hex{address}));
        throw Error(result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED ? GPUMEM_ERROR_INVALID_STATE
                    : result == CUDA_ERROR_OUT_OF_MEMORY ? GPUMEM_ERROR_OUT_OF_HOST_MEMORY
                    : result == CUDA_ERROR_INVALID_VALUE ? GPUMEM_ERROR_INVALID_ARGUMENT
                                                         : error.status(),
                    error.what(), result);
    }
    device.check(result, "cuMemHostRegister");
    return Registration(to_pointer(address), {&device});
}

void Unregistration::announce() noexcept {
    token_ = context_memory_.unmapping_token();
    listed_ = unregistering().add(entry_);
}

void Unregistration::run() noexcept {
    unregister(context_memory_.device(), listed_->begin);
    unregistering().remove(listed_);
    token_.reset();
}

} // namespace gpumem
