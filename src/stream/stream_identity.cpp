#include "stream/stream_identity.h"

namespace gpumem {
namespace {

std::atomic<uint64_t> threads_numbered{0};
thread_local uint64_t thread_number = 0;

} // namespace

uint64_t StreamIdentity::name_of_this_threads() noexcept {
    return to_address(&thread_number); // No stream lies there, and later threads reuse it.
}

uint64_t StreamIdentity::ask_for_id(Device &device, CUstream stream) {
    if (stream == CU_STREAM_PER_THREAD) {
        thread_number = thread_number != 0 ? thread_number : ++threads_numbered;
        return thread_number;
    }
    if (device.is_dead()) {
        return 0;
    }
    const EnqueueScope scope(device);
    if (driver_says_capturing(device, stream)) {
        return 0;
    }
    unsigned long long id = 0;
    device.check(device.driver().cuStreamGetId(stream, &id), "cuStreamGetId");
    return id + 1;
}

} // namespace gpumem
