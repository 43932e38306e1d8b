#include "pointer/private_pool.h"

namespace gpumem {
namespace {

constexpr uint64_t smallest_chunk = 2 * mebibyte;

/// Small blocks share a chunk, and a large one has its own.
uint64_t usual_chunk_size(uint64_t size) noexcept {
    return size >= Request::size_limit
               ? size
               : align_up(size,
                          size < 8 * mebibyte && size >= mebibyte ? 16 * mebibyte : smallest_chunk);
}

} // namespace

PrivateBlock PrivatePool::allocate(const Request &request, StreamIdentity stream) {
    std::unique_lock lock(mutex_);
    Known &known = find_or_open(stream, request.exposed_stream == CU_STREAM_PER_THREAD);
    const std::shared_ptr<PrivatePart> part = known.part;
    const uint64_t chunk_size = chunk_size_for(known, request.size);
    lock.unlock();

    Block *block = part->allocate(request);
    if (block == nullptr) {
        block = part->allocate_in_new_chunk(request, chunk_size);
        lock.lock();
        note_chunk(known, request.size, chunk_size);
        lock.unlock();
    }
    pool_.arenas().common().trace_allocation(*block);
    return {part.get(), block};
}

/// The mutex must be held. No entry is ever erased.
PrivatePool::Known &PrivatePool::find_or_open(StreamIdentity stream, bool is_per_thread) {
    Known &known = known_[stream.name];
    // The earlier stream at this address is gone, but its work may not have ended.
    if (known.part && stream.differs_from(known.user.id)) {
        set_recent({});
        if (known.user.was_captured) {
            parts_of_graphs_.push_back(known.part);
        } else {
            known.part->close();
        }
        known = {};
    }
    if (!known.part) {
        known.part = std::make_shared<PrivatePart>(pool_, retired_, stream.name);
        if (is_closed_) {
            known.part->close();
        }
    }
    // The id of a per-thread stream is its thread's, and does not show a capture.
    known.user = {stream.id != 0 ? stream.id : known.user.id,
                  known.user.was_captured || stream.id == 0 || is_per_thread};
    set_recent(is_closed_ ? Recent{} : Recent{known.part.get(), known.user});
    return known;
}

void PrivatePool::set_recent(Recent recent) noexcept {
    const std::lock_guard guard(quick_lock());
    recent_ = recent;
}

/// Some pools only ever have one block, such as a segment that another allocator cuts up. So a
/// first block of whole pages gets no more than its size. The rest of its usual chunk comes if more
/// blocks do, and the pool is then as large as it would have been. The mutex must be held.
uint64_t PrivatePool::chunk_size_for(const Known &known, uint64_t size) const noexcept {
    if (!has_had_chunk_ && size % smallest_chunk == 0) {
        return size;
    }
    return size <= known.rest_of_first_chunk ? known.rest_of_first_chunk : usual_chunk_size(size);
}

/// The mutex must be held.
void PrivatePool::note_chunk(Known &known, uint64_t size, uint64_t chunk_size) noexcept {
    if (!std::exchange(has_had_chunk_, true)) {
        known.rest_of_first_chunk = usual_chunk_size(size) - chunk_size;
    } else if (chunk_size == known.rest_of_first_chunk) {
        known.rest_of_first_chunk = 0;
    }
}

void PrivatePool::close() noexcept {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    set_recent({});
    for (const auto &[name, known] : known_) {
        if (known.part) {
            known.part->close();
        }
    }
    for (const auto &part : parts_of_graphs_) {
        part->close();
    }
}

} // namespace gpumem
