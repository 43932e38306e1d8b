#include "transfer/copy.h"

#include "transfer/across_devices.h"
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
               enqueue_peer_copy(runner, {to, destination.range.begin}, {from, source.range.begin},
                                 source.range.size(), raw);
           });
}

/// The driver makes a copy from host to host on the calling thread, after waiting for the stream.
/// Going through the device is asynchronous, and faster too.
void copy_through_device(ContextMemory &context_memory, const Part &destination, const Part &source,
                         Stream &stream) {
    const uint64_t size = source.range.size();
    const Ref<Buffer> held =
        scratch(context_memory, MemoryKind::device, std::min(size, largest_detour));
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

void enqueue_peer_copy(Device &runner, DeviceAddress destination, DeviceAddress source,
                       uint64_t size, CUstream stream) {
    runner.check(runner.driver().cuMemcpyPeerAsync(destination.address,
                                                   destination.device.raw_context(), source.address,
                                                   source.device.raw_context(), size, stream),
                 "cuMemcpyPeerAsync");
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
    if (size == 0) {
        (stream != nullptr ? stream->device() : destination.buffer.device()).require_alive();
        return;
    }
    const CopyRoute route{&destination.buffer, &source.buffer};
    if (route.needs_relay(stream)) {
        const BoxCopy row{
            {destination.range.begin, size, size}, {source.range.begin, size, size}, {size, 1, 1}};
        relay_copy(destination, source, row, *stream);
        return;
    }
    ContextMemory &context_memory = route.context_for(stream);
    Device &device = stream != nullptr ? stream->device() : context_memory.device();
    route.require_runs_on(device);
    if (destination.range.overlaps(source.range)) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the source and the destination overlap");
    }
    if (stream != nullptr && destination.buffer.kind() == MemoryKind::pinned &&
        source.buffer.kind() == MemoryKind::pinned) {
        copy_through_device(context_memory, destination, source, *stream);
        return;
    }
    run_on(stream, context_memory, {"a copy"}, uses, [&](CUstream raw) {
        enqueue_copy(device, destination.range.begin, source.range.begin, size, raw);
    });
}

} // namespace gpumem
