#include "pointer/private_part.h"

#include "pool/sanitizer_annotations.h"

namespace gpumem {
namespace {

struct Chunk final : DeferredRelease {
    /// Only the whole device's being idle shows that no work is left on it.
    bool find_work(MarkSet & /*out*/) override { return false; }

    void run() override {
        if (diagnostics.sanitizer) {
            sanitizer_annotations::remove_block(allocation.block->range());
        }
        PendingWork none;
        allocation.arena->free(allocation.block, none);
    }

    Allocation allocation;
};

} // namespace

PrivatePart::PrivatePart(Pool &pool, ReleaseQueue &retired, uint64_t stream_name)
    : context_(pool.arenas().common().owner()), pool_(pool), retired_(retired),
      stream_name_(stream_name), blocks_(pool.arenas().common()) {}

Block *PrivatePart::allocate(const Request &request) {
    if (request.size >= Request::size_limit) {
        return nullptr;
    }
    const std::lock_guard guard(lock());
    Block *block = make_live(
        blocks_.heap().allocate_thoroughly(request.block_size(), request.alignment), request);
    keep_alive_if_needed();
    return block;
}

Block *PrivatePart::allocate_in_new_chunk(const Request &request, uint64_t chunk_size) {
    auto chunk = std::make_unique<Chunk>();
    PendingWork inherited;
    {
        const Captures::CapturingThread capturing;
        chunk->allocation = pool_.allocate(blocks_.arena(),
                                           {.size = chunk_size,
                                            .alignment = request.alignment,
                                            .label = "",
                                            .hidden = true,
                                            .is_optional = request.is_optional,
                                            .granule = request.granule,
                                            .exposed_stream = request.exposed_stream},
                                           inherited);
    }
    const Range range = chunk->allocation.block->range();
    Block *block = nullptr;
    try {
        // On the host, since no stream can be made to wait on behalf of a graph's replays.
        MarkSet marks;
        inherited.collect(range, Access::write, marks);
        marks.wait(Deadline::interruptible());
        const std::lock_guard guard(lock());
        std::unique_ptr<DeferredRelease> &place = chunks_[range.begin];
        BlockHeap &heap = blocks_.heap();
        Block *hole = heap.add_span(range, BlockHeap::Joins::never);
        place = std::move(chunk);
        block = make_live(heap.allocate_in(hole, request.block_size(), request.alignment), request);
        keep_alive_if_needed();
    } catch (...) {
        if (chunk) {
            chunk->allocation.arena->free(chunk->allocation.block, inherited);
        }
        throw;
    }
    if (diagnostics.sanitizer) {
        sanitizer_annotations::add_block(range, "");
    }
    return block;
}

void PrivatePart::close() noexcept {
    std::vector<std::unique_ptr<DeferredRelease>> idle_chunks;
    deferring_errors([&] {
        const std::lock_guard guard(lock());
        is_closed_ = true;
        keep_alive_if_needed();
        std::vector<Block *> idle;
        blocks_.heap().for_each_hole(0, [&](Block *hole) {
            if (hole->fills_its_span()) {
                idle.push_back(hole);
            }
        });
        idle_chunks.reserve(idle.size());
        for (Block *hole : idle) {
            idle_chunks.push_back(remove_chunk(hole));
        }
    });
    for (std::unique_ptr<DeferredRelease> &chunk : idle_chunks) {
        retired_.add(std::move(chunk));
    }
}

/// The lock must be held, and the caller must be keeping the part alive.
void PrivatePart::keep_alive_if_needed() noexcept {
    if (is_closed_ && live_blocks_ != 0) {
        self_ = weak_from_this().lock();
    }
}

/// Lets go of the lock.
void PrivatePart::finish_free_when_closed(Block *hole,
                                          std::unique_lock<ArenaLock> &guard) noexcept {
    // Even if blocks are left, another thread may free the last before this one has finished.
    const std::shared_ptr<PrivatePart> self = live_blocks_ == 0 ? std::move(self_) : self_;
    std::unique_ptr<DeferredRelease> chunk;
    deferring_errors([&] {
        const std::unique_lock held = std::move(guard);
        chunk = hole->fills_its_span() ? remove_chunk(hole) : nullptr;
    });
    if (chunk) {
        retired_.add(std::move(chunk));
    }
}

/// The lock must be held.
std::unique_ptr<DeferredRelease> PrivatePart::remove_chunk(Block *hole) {
    const Range range = hole->range();
    blocks_.heap().remove(hole, range);
    return std::move(chunks_.extract(range.begin).mapped());
}

} // namespace gpumem
