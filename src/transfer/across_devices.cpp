#include "transfer/across_devices.h"

#include "memory/pointer_facts.h"
#include "transfer/copy.h"
#include "transfer/staging.h"

namespace gpumem {

bool CopyRoute::is_open_without_access(const Buffer &buffer) {
    if (buffer.kind() != MemoryKind::pinned) {
        return buffer.kind() == MemoryKind::managed;
    }
    // What gpumem pins is pinned for all devices. So is what other code pins, unless that is
    // mapped pages, which are open only to the devices that they were granted to.
    if (buffer.ownership() == Ownership::pool || buffer.ownership() == Ownership::registered) {
        return true;
    }
    const DeviceScope scope(buffer.device());
    return query_pointer(buffer.device(), buffer.address()).context != nullptr;
}

void CopyRoute::require_runs_on(Device &runner) const {
    for (const auto &[end, other_end] : {std::pair(from, to), std::pair(to, from)}) {
        if (end == nullptr || &end->device() == &runner) {
            continue;
        }
        if (end->is_reachable_from(runner) || !is_open(end, other_end, runner)) {
            end->require_reachable_from(runner);
        }
        end->device().require_alive();
    }
}

bool CopyRoute::needs_relay(const Stream *stream) const {
    if (stream == nullptr || to == nullptr || from == nullptr) {
        return false;
    }
    const auto joins = [&runner = stream->device()](const Buffer &near, const Buffer &far) {
        return near.kind() != MemoryKind::device && &near.device() == &runner &&
               far.kind() == MemoryKind::device && !far.is_reachable_from(runner);
    };
    return joins(*to, *from) || joins(*from, *to);
}

void CopyRoute::require_relay(const Stream &stream) const {
    (to->kind() == MemoryKind::device ? to : from)->device().probe();
    stream.refuse_if_recording("a copy between devices with no peer access");
}

ContextMemory &CopyRoute::context_for(const Stream *stream) const {
    if (to == nullptr || from == nullptr) {
        return (to != nullptr ? to : from)->context_memory();
    }
    const auto suits = [&](const Buffer &end) {
        return stream != nullptr ? &end.device() == &stream->device()
                                 : end.kind() == MemoryKind::device && runs_on(end.device());
    };
    for (const Buffer *end : {to, from}) {
        if (suits(*end)) {
            return end->context_memory();
        }
    }
    return (stream == nullptr && !runs_on(to->device()) ? from : to)->context_memory();
}

void relay_copy(const Part &destination, const Part &source, const BoxCopy &box, Stream &stream) {
    const CopyRoute route{&destination.buffer, &source.buffer};
    route.require_relay(stream);
    Device &near = stream.device();
    const bool goes_out = destination.buffer.kind() == MemoryKind::device;
    const Ref<Buffer> stop = scratch(route.context_for(&stream), MemoryKind::device,
                                     std::min(box.shape.width, largest_detour));
    const auto enqueue_piece = [&](uint64_t to, uint64_t from, uint64_t size, CUstream raw) {
        if (goes_out) {
            enqueue_copy(near, stop->address(), from, size, raw);
            enqueue_peer_copy(near, {destination.buffer.device(), to}, {near, stop->address()},
                              size, raw);
        } else {
            enqueue_peer_copy(near, {near, stop->address()}, {source.buffer.device(), from}, size,
                              raw);
            enqueue_copy(near, to, stop->address(), size, raw);
        }
    };
    const std::array uses{destination.use(Access::write), source.use(Access::read),
                          stop->use(Access::write)};
    const Bands pieces(box, stop->size()); // each is one row, or part of one
    stream.submit({"a copy"}, uses, [&](CUstream raw) {
        for (uint64_t index = 0; index < pieces.count(); ++index) {
            const BoxCopy piece = pieces[index];
            enqueue_piece(piece.to.address, piece.from.address, piece.shape.width, raw);
        }
    });
}

} // namespace gpumem
