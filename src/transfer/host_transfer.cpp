#include "transfer/host_transfer.h"

#include "memory/pointer_facts.h"
#include "transfer/copy.h"
#include "transfer/host_copy.h"
#include "transfer/staged_copy.h"

namespace gpumem {
namespace {

/// Below this, the driver's own staging is as quick as waking the copy threads.
constexpr uint64_t least_staged = mebibyte;

/// The driver may be copying straight into the caller's pinned memory, which no mark can protect.
/// So if it fails to wait for that, it is asked again for this long.
constexpr std::chrono::seconds patience_for_callers_memory{1};

void transfer_now(const Part &part, StagedCopy::Direction direction, uint64_t host) {
    const bool up = direction == StagedCopy::Direction::up;
    const Use use = part.use(up ? Access::write : Access::read);
    ContextMemory &context_memory = part.buffer.context_memory();
    Device &device = context_memory.device();
    const uint64_t size = part.range.size();
    const uint64_t destination = up ? part.range.begin : host;
    const uint64_t source = up ? host : part.range.begin;
    if (size == 0) {
        device.require_alive();
        return;
    }
    if (part.buffer.kind() == MemoryKind::pinned) {
        use.wait(Deadline::interruptible());
        copy_on_host(to_pointer(destination), to_pointer(source), size);
        return;
    }

    std::optional<StagedCopy> staged_copy; // outlives the wait for the stream
    std::array uses{use, use};             // The second becomes the ring's, if there is one.
    const auto enqueue = [&](Stream &stream) {
        const auto start_staged_copy = [&](bool is_optional) {
            staged_copy.emplace(context_memory, direction, part.range.begin, host, size,
                                is_optional);
            uses[1] = staged_copy->ring().use(Access::read);
        };
        // Memory that the driver knows needs no staging.
        if (size >= least_staged && CopyThreads::get().threads() > 1 &&
            !query_pointer(device, host).is_known()) {
            try {
                start_staged_copy(true);
            } catch (const Error &error) {
                // With nothing left to pin, the driver's own staging still works.
                if (error.status() != GPUMEM_ERROR_OUT_OF_HOST_MEMORY) {
                    throw;
                }
            }
        }
        if (!staged_copy) {
            const CUresult result =
                device.driver().cuMemcpyAsync(destination, source, size, stream.raw());
            // The driver refuses host memory of which only the start is registered.
            if (result != CUDA_ERROR_INVALID_VALUE) {
                device.check(result, "cuMemcpyAsync");
                return;
            }
            start_staged_copy(false);
        }
        staged_copy->run(stream);
    };
    run_now(context_memory, uses, enqueue, patience_for_callers_memory);
}

} // namespace

void write(const Part &destination, const void *source, Stream *stream) {
    const uint64_t size = destination.range.size();
    if (stream == nullptr || size == 0) {
        transfer_now(destination, StagedCopy::Direction::up, to_address(source));
        return;
    }
    const Buffer &buffer = destination.buffer;
    destination.use(Access::write);
    buffer.require_reachable_from(stream->device());
    // The driver would read a pinned source later, and may wait for the stream with any other.
    const uint64_t start = destination.range.begin - buffer.range().begin;
    for (uint64_t offset = 0; offset < size; offset += largest_upload_step) {
        const uint64_t step = std::min(largest_upload_step, size - offset);
        stage_upload(buffer.context_memory(), *stream, step, [&](const Buffer &staging) {
            copy_on_host(to_pointer(staging.address()), to_pointer(to_address(source) + offset),
                         step);
            copy({buffer, start + offset, step}, staging, stream);
        });
    }
}

void read(const Part &source, void *destination) {
    transfer_now(source, StagedCopy::Direction::down, to_address(destination));
}

} // namespace gpumem
