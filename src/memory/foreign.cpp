#include "memory/foreign.h"

#include "base/immortal.h"
#include "base/process.h"
#include "stream/callback.h"

namespace gpumem {
namespace {

struct PointerFacts {
    unsigned memory_type = 0;
    unsigned is_managed = 0;
    int device = 0;
    CUdeviceptr device_address = 0;
    CUdeviceptr start = 0;
    size_t size = 0;
};

PointerFacts ask_driver(Device &device, uint64_t address) {
    PointerFacts facts;
    std::array attributes{
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    std::array<void *, attributes.size()> values{&facts.memory_type, &facts.is_managed,
                                                 &facts.device,      &facts.device_address,
                                                 &facts.start,       &facts.size};
    const CUresult result = device.driver().cuPointerGetAttributes(
        attributes.size(), attributes.data(), values.data(), address);
    if (result == CUDA_ERROR_INVALID_VALUE) {
        return {};
    }
    device.check(result, "cuPointerGetAttributes");
    return facts;
}

/// The bytes from `address` on that are really there, counting no further than `wanted`. For mapped
/// memory the driver's range is the reservation, which can have holes.
uint64_t usable_bytes(Device &device, const PointerFacts &facts, uint64_t address,
                      uint64_t wanted) {
    const uint64_t range_end = facts.start + facts.size;
    if (range_end <= address) {
        return 0;
    }
    uint64_t end = address;
    while (end - address < wanted && end < range_end) {
        CUdeviceptr base = 0;
        size_t size = 0;
        const CUresult result = device.driver().cuMemGetAddressRange(&base, &size, end);
        if (result == CUDA_ERROR_NOT_FOUND || result == CUDA_ERROR_INVALID_VALUE) {
            // For host memory, failing at the first byte means only that it has no such query.
            const bool unanswered = end == address && facts.memory_type == CU_MEMORYTYPE_HOST;
            return (unanswered ? range_end : end) - address;
        }
        device.check(result, "cuMemGetAddressRange");
        end = std::max<uint64_t>(base + size, end + 1);
    }
    return std::min(end, range_end) - address;
}

MemoryKind check_memory(Device &device, uint64_t address, uint64_t size) {
    const DeviceScope scope(device);
    if (size == 0) {
        return MemoryKind::device;
    }
    const PointerFacts facts = ask_driver(device, address);
    if (facts.memory_type == 0) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the driver does not know the address ", Hex{address},
             ": it is not device, pinned or managed memory, or it was freed");
    }
    const MemoryKind kind = facts.is_managed != 0                     ? MemoryKind::managed
                            : facts.memory_type == CU_MEMORYTYPE_HOST ? MemoryKind::pinned
                                                                      : MemoryKind::device;
    if (kind == MemoryKind::device && facts.device != device.ordinal()) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the address ", Hex{address}, " is on device ",
             facts.device, " and the context on device ", device.ordinal());
    }
    if (kind == MemoryKind::pinned && facts.device_address != address) {
        fail(GPUMEM_ERROR_UNSUPPORTED, "kernels on device ", device.ordinal(),
             " cannot reach the host memory at ", Hex{address}, " by that address");
    }
    if (const uint64_t usable = usable_bytes(device, facts, address, size); usable < size) {
        fail(GPUMEM_ERROR_OUT_OF_RANGE, size, " bytes at ", Hex{address},
             " run past their allocation, which has ", usable, " bytes from there");
    }
    return kind;
}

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
    std::mutex mutex_;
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

/// Null for an empty range. Until it is released, the result undoes the registration.
auto register_memory(Home &home, const ForeignRequest &request) {
    Device &device = home.device();
    const Driver &driver = device.driver();
    const auto undo = [&device](void *address) { unregister(device, to_address(address)); };
    using Registration = std::unique_ptr<void, decltype(undo)>;
    if (request.ownership != Ownership::registered || request.size == 0) {
        return Registration(nullptr, undo);
    }
    if (driver.cuMemHostRegister == nullptr || driver.cuMemHostUnregister == nullptr) {
        fail(GPUMEM_ERROR_UNSUPPORTED,
             "this driver cannot register host memory (cuMemHostRegister)");
    }
    if (request.size > UINT64_MAX - request.address) {
        fail(GPUMEM_ERROR_OUT_OF_RANGE, request.size, " bytes at ", Hex{request.address},
             " overflow the address space");
    }
    const DeviceScope scope(device);
    const auto attempt = [&](unsigned flags) {
        return driver.cuMemHostRegister(to_pointer(request.address), request.size,
                                        CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
                                            flags);
    };
    CUresult result = attempt(0);
    if (result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) {
        // It may be a buffer that was just freed, in any context.
        Deadline::never().poll_until([&] {
            process::require_running();
            return !unregistering().overlaps({request.address, request.address + request.size});
        });
        result = attempt(0);
    }
    if (result == CUDA_ERROR_INVALID_VALUE &&
        ask_driver(device, request.address).memory_type == CU_MEMORYTYPE_HOST) {
        result = CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED; // allocated as pinned
    }
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED &&
        request.read_only) {
        result = attempt(CU_MEMHOSTREGISTER_READ_ONLY); // such as a file mapped for reading
    }
    if (result != CUDA_SUCCESS && !is_sticky(result)) {
        const Error error = driver.error(
            result, text("registering ", request.size, " bytes at ", Hex{request.address}));
        throw Error(result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED ? GPUMEM_ERROR_INVALID_STATE
                    : result == CUDA_ERROR_OUT_OF_MEMORY ? GPUMEM_ERROR_OUT_OF_HOST_MEMORY
                    : result == CUDA_ERROR_INVALID_VALUE ? GPUMEM_ERROR_INVALID_ARGUMENT
                                                         : error.status(),
                    error.what(), result);
    }
    device.check(result, "cuMemHostRegister");
    return Registration(to_pointer(request.address), undo);
}

struct ReadyCallback final : CallbackTask {
    using CallbackTask::CallbackTask;
    bool is_ready() override { return true; }
};

class Release final : public ReleaseTask {
public:
    Release(AnyRef context, Home &home, const ForeignRequest &request)
        : context_(std::move(context)),
          home_(home), range_{request.address, request.address + request.size},
          unregisters_(request.ownership == Ownership::registered && request.size != 0) {
        if (request.release != nullptr) {
            callback_ = std::make_unique<ReadyCallback>(home.shared_device(), request.release,
                                                        request.user_data);
        }
    }

    Worker &prepare_release() noexcept override {
        if (unregisters_) {
            token_ = home_.unmapping_token();
            listed_ = unregistering().add(entry_);
        }
        return unregisters_ ? Worker::releases() : Worker::callbacks();
    }

    bool is_ready() override {
        Device &device = home_.device();
        const MarkSet work =
            Use{&device, &device.foreign_work(), range_, Access::write}.conflicts();
        // After a blocking free the user may free the array, so this cannot be left for later.
        if (unregisters_ && !Worker::releases().is_this_thread()) {
            work.wait_until_ended();
        }
        return work.have_ended();
    }

    void run() override {
        if (unregisters_) {
            unregister(home_.device(), range_.begin);
            unregistering().remove(listed_);
            token_.reset();
        }
        if (callback_ && Worker::releases().is_this_thread()) {
            Worker::callbacks().post(std::move(callback_));
        } else if (callback_) {
            callback_->run();
        }
    }

private:
    AnyRef context_;
    Home &home_;
    Range range_;
    bool unregisters_;
    std::shared_ptr<void> token_;
    Unregistering::Ranges entry_{range_};
    Unregistering::Ranges::iterator listed_;
    std::unique_ptr<CallbackTask> callback_;
};

} // namespace

Ref<Buffer> wrap_foreign(AnyRef context, Home &home, const ForeignRequest &request) {
    auto registration = register_memory(home, request);
    const MemoryKind found = check_memory(home.device(), request.address, request.size);
    const ForeignMemory memory{{request.address, request.address + request.size},
                               request.ownership == Ownership::registered ? MemoryKind::pinned
                                                                          : found,
                               request.ownership,
                               request.read_only,
                               request.label};
    Ref<Buffer> buffer = make_ref<Buffer>(context, home, memory);

    const std::array produced{
        Use{&home.device(), &home.device().foreign_work(), memory.range, Access::write}};
    if (request.producer_stream != nullptr) {
        buffer->require_reachable_from(request.producer_stream->device());
        request.producer_stream->refuse_if_recording("a producer's work");
        request.producer_stream->declare(produced);
    }
    if (request.producer_event != nullptr) {
        home.streams().declare_event(request.producer_event->driver_event(), produced);
    }
    if (request.ownership != Ownership::borrowed) {
        buffer->release_with(std::make_unique<Release>(std::move(context), home, request));
    }
    [[maybe_unused]] const void *now_the_buffers = registration.release();
    return buffer;
}

} // namespace gpumem
