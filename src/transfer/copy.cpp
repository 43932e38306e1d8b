#include "transfer/copy.h"

#include <cstring>

namespace gpumem {
namespace {

auto enqueue_copy(Device &device, uint64_t destination, uint64_t source, uint64_t size) {
    return [=, &device](CUstream stream) {
        device.check(device.driver().cuMemcpyAsync(destination, source, size, stream),
                     "cuMemcpyAsync");
    };
}

/// A blocking copy between the caller's memory and `part`, which is one of the two addresses.
void copy_with_host(const Part &part, Access access, uint64_t destination, uint64_t source) {
    const std::array uses{part.use(access)};
    Device &device = part.buffer.device();
    const uint64_t size = part.range.size();
    if (size == 0) {
        device.require_alive();
    } else if (part.buffer.kind() == MemoryKind::pinned) {
        wait_for_conflicts(device, uses);
        std::memmove(to_pointer(destination), to_pointer(source), size);
    } else {
        run_now(part.buffer.home(), uses, enqueue_copy(device, destination, source, size));
    }
}

} // namespace

void write(const Part &destination, const void *source, Stream *stream) {
    const uint64_t size = destination.range.size();
    if (stream == nullptr || size == 0) {
        copy_with_host(destination, Access::write, destination.range.begin, to_address(source));
        return;
    }
    destination.use(Access::write);
    destination.buffer.device().require_alive();
    // The driver would read a pinned source later, and may wait for the stream with any other.
    Home &home = destination.buffer.home();
    const Buffer staging({}, home, MemoryKind::pinned,
                         home.pool(MemoryKind::pinned).arenas().common(),
                         {size, BlockHeap::granule, nullptr});
    std::memcpy(to_pointer(staging.address()), source, size);
    copy(destination, staging, stream);
}

void read(const Part &source, void *destination) {
    copy_with_host(source, Access::read, to_address(destination), source.range.begin);
}

void copy(const Part &destination, const Part &source, Stream *stream) {
    const uint64_t size = source.range.size();
    if (destination.range.size() != size) {
        fail(GPUMEM_ERROR_SIZE_MISMATCH, "the destination has ", destination.range.size(),
             " bytes and the source ", size);
    }
    const std::array uses{destination.use(Access::write), source.use(Access::read)};
    Device &device = destination.buffer.device();
    source.buffer.require_reachable_from(device);
    if (stream != nullptr) {
        destination.buffer.require_reachable_from(stream->device());
    }
    if (size == 0) {
        device.require_alive();
        return;
    }
    if (destination.range.overlaps(source.range)) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the source and the destination overlap");
    }
    run_on(stream, destination.buffer.home(), uses,
           enqueue_copy(device, destination.range.begin, source.range.begin, size));
}

} // namespace gpumem
