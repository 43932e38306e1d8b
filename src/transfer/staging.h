// Memory that a transfer passes through.
#pragma once

#include "memory/buffer.h"

namespace gpumem {

/// Device or pinned memory for one operation. It is reused only once that has ended.
inline Ref<Buffer> scratch(ContextMemory &context_memory, MemoryKind kind, uint64_t size,
                           bool is_optional = false) {
    Pool &pool = context_memory.scratch_pool(kind);
    Request request{size, BlockHeap::granule, nullptr};
    request.is_optional = is_optional;
    return Buffer::allocate(context_memory, pool, pool.arenas().common(), request);
}

/// The most device memory that a copy takes, when it has to stop there on its way.
inline constexpr uint64_t largest_detour = mebibyte;

/// The most that one operation of an asynchronous upload stages.
inline constexpr uint64_t largest_upload_step = 4 * mebibyte;

/// One step of an asynchronous upload: `send(staging)` fills `size` bytes of pinned memory and
/// queues their copy on `stream`. It first waits if the stream already holds too many such bytes.
template <typename Send>
void stage_upload(ContextMemory &context_memory, Stream &stream, uint64_t size, Send &&send) {
    constexpr uint64_t most_staged = 64 * mebibyte;
    // A graph keeps its bytes for good, and its capture cannot be waited for.
    const bool is_bounded = !stream.is_recording();
    if (is_bounded) {
        stream.upload_backlog().shrink_to(most_staged - std::min(size, most_staged));
    }
    send(*scratch(context_memory, MemoryKind::pinned, size));
    if (is_bounded) {
        stream.upload_backlog().add(stream.tail(), size);
    }
}

} // namespace gpumem
