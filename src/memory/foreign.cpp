#include "memory/foreign.h"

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

class Release final : public CallbackTask {
public:
    Release(AnyRef context, Home &home, const ForeignRequest &request)
        : CallbackTask(home.shared_device(), request.release, request.user_data),
          context_(std::move(context)), range_{request.address, request.address + request.size} {}

    bool is_ready() override {
        return Use{&device(), &device().foreign_work(), range_, Access::write}
            .conflicts()
            .have_ended();
    }

private:
    AnyRef context_;
    Range range_;
};

} // namespace

Ref<Buffer> wrap_foreign(AnyRef context, Home &home, const ForeignRequest &request) {
    const ForeignMemory memory{{request.address, request.address + request.size},
                               check_memory(home.device(), request.address, request.size),
                               request.release != nullptr ? Ownership::adopted
                                                          : Ownership::borrowed,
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
    if (request.release != nullptr) {
        buffer->release_with(std::make_unique<Release>(std::move(context), home, request));
    }
    return buffer;
}

} // namespace gpumem
