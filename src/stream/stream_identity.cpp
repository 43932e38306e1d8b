#include "stream/stream_identity.h"

#include "base/range.h"
#include "stream/captures.h"

namespace gpumem {
namespace {

std::atomic<uint64_t> threads_numbered{0};
thread_local uint64_t thread_number = 0;

} // namespace

uint64_t StreamIdentity::name_of(CUstream stream) noexcept {
    if (stream == CU_STREAM_PER_THREAD) {
        return to_address(&thread_number); // No stream lies there, and later threads reuse it.
    }
    return to_address(stream == nullptr ? CU_STREAM_LEGACY : stream);
}

StreamIdentity StreamIdentity::of(Device &device, CUstream stream) {
    const uint64_t name = name_of(stream);
    if (name == to_address(CU_STREAM_LEGACY)) {
        return {name, 1};
    }
    if (stream == CU_STREAM_PER_THREAD) {
        thread_number = thread_number != 0 ? thread_number : ++threads_numbered;
        return {name, thread_number};
    }
    if (device.is_dead()) {
        return {name, 0};
    }
    const EnqueueScope scope(device);
    if (driver_says_capturing(device, stream)) {
        return {name, 0};
    }
    unsigned long long id = 0;
    device.check(device.driver().cuStreamGetId(stream, &id), "cuStreamGetId");
    return {name, id + 1};
}

} // namespace gpumem
