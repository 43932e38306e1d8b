#include "transfer/copy.h"

#include "transfer/staging.h"

namespace gpumem {
namespace {

/// Works with or without peer access. It runs on the stream, or with none on the destination's
/// device.
void copy_between_devices(const Part &destination, const Part &source, Stream *stream) {
    Device &to = destination.buffer.device();
    Device &from = source.buffer.device();
    Device &runner = stream != nullptr ? stream->device() : to;
    if (&runner != &to && &runner != &from) {
        runner.require_alive();
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "a copy from device ", from.ordinal(), " to device ",
             to.ordinal(), " cannot run on a stream of device ", runner.ordinal());
    }
    (&runner == &to ? from : to).probe();
    if (stream != nullptr) {
        stream->refuse_if_recording("a copy between devices with no peer access");
    }
    run_on(stream, destination.buffer.context_memory(), {"a copy"},
           std::array{destination.use(Access::write), source.use(Access::read)}, [&](CUstream raw) {
               runner.check(runner.driver().cuMemcpyPeerAsync(
                                destination.range.begin, to.raw_context(), source.range.begin,
                                from.raw_context(), source.range.size(), raw),
                            "cuMemcpyPeerAsync");
           });
}

/// The driver makes a copy from host to host on the calling thread, after waiting for the stream.
/// Going through the device is asynchronous, and faster too.
void copy_through_device(const Part &destination, const Part &source, Stream &stream) {
    constexpr uint64_t largest_piece = mebibyte;
    const uint64_t size = source.range.size();
    ContextMemory &context_memory = destination.buffer.context_memory();
    const Ref<Buffer> held =
        scratch(context_memory, MemoryKind::device, std::min(size, largest_piece));
    const Buffer &stop = *held;
    const std::array uses{destination.use(Access::write), source.use(Access::read),
                          stop.use(Access::write)};
    stream.submit({"a copy"}, uses, [&](CUstream raw) {
        for (uint64_t offset = 0; offset < size; offset += stop.size()) {
            const uint64_t piece = std::min(stop.size(), size - offset);
            enqueue_copy(stream.device(), stop.address(), source.range.begin + offset, piece, raw);
            enqueue_copy(stream.device(), destination.range.begin + offset, stop.address(), piece,
                         raw);
        }
    });
}

} // namespace

void enqueue_copy(Device &device, uint64_t destination, uint64_t source, uint64_t size,
                  CUstream stream) {
    device.check(device.driver().cuMemcpyAsync(destination, source, size, stream), "cuMemcpyAsync");
}

void copy(const Part &destination, const Part &source, Stream *stream) {
    const uint64_t size = source.range.size();
    if (destination.range.size() != size) {
        fail(GPUMEM_ERROR_SIZE_MISMATCH, "the destination has ", destination.range.size(),
             " bytes and the source ", size);
    }
    const std::array uses{destination.use(Access::write), source.use(Access::read)};
    const auto stream_reaches = [stream](const Part &part) {
        return stream != nullptr && part.buffer.is_reachable_from(stream->device());
    };
    if (&destination.buffer.device() != &source.buffer.device() && size != 0 &&
        !(stream_reaches(destination) && stream_reaches(source)) &&
        destination.buffer.kind() == MemoryKind::device &&
        source.buffer.kind() == MemoryKind::device) {
        copy_between_devices(destination, source, stream);
        return;
    }
    // A blocking copy runs on the device whose own memory is in it.
    const bool from_device = source.buffer.kind() == MemoryKind::device &&
                             destination.buffer.kind() != MemoryKind::device;
    ContextMemory &context_memory = (from_device ? source : destination).buffer.context_memory();
    Device &device = stream != nullptr ? stream->device() : context_memory.device();
    if (size != 0) {
        source.buffer.require_reachable_from(device);
        destination.buffer.require_reachable_from(device);
    }
    if (size == 0) {
        device.require_alive();
        return;
    }
    if (destination.range.overlaps(source.range)) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the source and the destination overlap");
    }
    if (stream != nullptr && destination.buffer.kind() == MemoryKind::pinned &&
        source.buffer.kind() == MemoryKind::pinned) {
        copy_through_device(destination, source, *stream);
        return;
    }
    run_on(stream, context_memory, {"a copy"}, uses, [&](CUstream raw) {
        enqueue_copy(device, destination.range.begin, source.range.begin, size, raw);
    });
}

} // namespace gpumem
