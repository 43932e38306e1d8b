#include "transfer/managed.h"

#include "driver/device_query.h"

namespace gpumem {
namespace {

CUdevice migrating_device(const Driver &driver, int ordinal) {
    const CUdevice device = device_at(driver, ordinal);
    if (driver.cuMemPrefetchAsync == nullptr || driver.cuMemAdvise == nullptr ||
        device_attribute(driver, device, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) == 0) {
        fail(GPUMEM_ERROR_UNSUPPORTED, "device ", ordinal,
             " or its driver cannot migrate pages on demand (cuMemPrefetchAsync, cuMemAdvise)");
    }
    return device;
}

void require_hints(const Buffer &buffer) {
    Device &device = buffer.device();
    device.require_alive();
    if (buffer.kind() != MemoryKind::managed) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, buffer.describe(), " is ", name_of(buffer.kind()),
             " memory, not managed");
    }
    migrating_device(device.driver(), device.ordinal());
}

CUdevice place_of(const Buffer &buffer, int location) {
    return location == GPUMEM_LOCATION_HOST ? CU_DEVICE_CPU
                                            : migrating_device(buffer.device().driver(), location);
}

void give_advice(const Buffer &buffer, CUmem_advise advice, CUdevice place) {
    if (Device &device = buffer.device(); buffer.size() != 0) {
        const DeviceScope scope(device);
        device.check(device.driver().cuMemAdvise(buffer.address(), buffer.size(), advice, place),
                     "cuMemAdvise");
    }
}

void withdraw_advice(const Buffer &buffer) {
    give_advice(buffer, CU_MEM_ADVISE_UNSET_READ_MOSTLY, CU_DEVICE_CPU);
    give_advice(buffer, CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, CU_DEVICE_CPU);
    give_advice(buffer, CU_MEM_ADVISE_UNSET_ACCESSED_BY, CU_DEVICE_CPU);
    // Naming a device could start it, so only those that were named before are.
    const uint64_t named =
        buffer.context_memory().advised_devices | uint64_t{1} << buffer.device().ordinal() % 64;
    for (int ordinal = 0; ordinal < device_count(buffer.device().driver()); ++ordinal) {
        if ((named >> ordinal % 64 & 1) != 0) {
            give_advice(buffer, CU_MEM_ADVISE_UNSET_ACCESSED_BY, place_of(buffer, ordinal));
        }
    }
}

} // namespace

void prefetch(const Buffer &buffer, int location, Stream &stream) {
    require_hints(buffer);
    buffer.require_reachable_from(stream.device());
    migrating_device(stream.device().driver(), stream.device().ordinal());
    stream.refuse_if_recording("a prefetch");
    const CUdevice place = place_of(buffer, location);
    if (buffer.size() != 0) {
        stream.submit({"a prefetch"}, std::array{buffer.use(Access::read)}, [&](CUstream raw) {
            stream.device().check(stream.device().driver().cuMemPrefetchAsync(
                                      buffer.address(), buffer.size(), place, raw),
                                  "cuMemPrefetchAsync");
        });
    }
}

void advise(const Buffer &buffer, uint32_t advice, int location) {
    require_hints(buffer);
    if (advice == GPUMEM_ADVICE_NONE) {
        withdraw_advice(buffer);
        return;
    }
    if (advice > GPUMEM_ADVICE_ACCESSED_BY) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "unknown advice ", advice);
    }
    const bool has_place = advice != GPUMEM_ADVICE_READ_MOSTLY;
    const CUdevice place = has_place ? place_of(buffer, location) : CU_DEVICE_CPU;
    const int named = place == CU_DEVICE_CPU ? buffer.device().ordinal() : location;
    buffer.context_memory().advised_devices |= uint64_t{1} << named % 64;
    give_advice(buffer,
                !has_place                                   ? CU_MEM_ADVISE_SET_READ_MOSTLY
                : advice == GPUMEM_ADVICE_PREFERRED_LOCATION ? CU_MEM_ADVISE_SET_PREFERRED_LOCATION
                                                             : CU_MEM_ADVISE_SET_ACCESSED_BY,
                place);
}

void forget_advice(const Buffer &buffer) {
    if (buffer.kind() == MemoryKind::managed && buffer.context_memory().advised_devices != 0) {
        withdraw_advice(buffer);
    }
}

} // namespace gpumem
