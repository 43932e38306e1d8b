#include "pointer/private_pool.h"

#include "pool/sanitizer_annotations.h"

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

struct PrivatePool::Live {
    Live(std::shared_ptr<PrivatePool> owner, const char *label)
        : owner(std::move(owner)), entry(this->owner->pool_.arenas().common(), label) {}
    Live(const Live &) = delete;
    Live &operator=(const Live &) = delete;
    ~Live() {
        entry.show({});
        if (block != nullptr) {
            owner->free(*part, block);
        }
    }

    std::shared_ptr<PrivatePool> owner;
    Arena::StatisticsEntry entry;
    std::shared_ptr<Part> part;
    Block *block = nullptr;
};

PrivatePool::PrivatePool(ContextMemory &context_memory, ReleaseQueue &retired)
    : context_(context_memory.pool(MemoryKind::device).arenas().common().owner()),
      pool_(context_memory.pool(MemoryKind::device)), retired_(retired) {}

PrivatePool::Taken PrivatePool::allocate(const Request &request, StreamIdentity stream) {
    const auto live = std::make_shared<Live>(shared_from_this(), request.label);
    uint64_t chunk_size = 0;
    {
        const std::lock_guard lock(mutex_);
        live->part = part_for(stream);
        if (request.size < Request::size_limit) {
            live->block =
                live->part->heap.allocate_thoroughly(request.block_size(), request.alignment);
        }
        chunk_size = chunk_size_for(*live->part, request.size);
    }
    if (live->block == nullptr) {
        live->block = add_chunk(*live->part, request, chunk_size);
    }
    const uint64_t address = live->block->address;
    live->entry.show({address, address + request.size});
    pool_.arenas().note_growth(live->entry.arena());
    return {address, live};
}

/// The mutex must be held.
std::shared_ptr<PrivatePool::Part> PrivatePool::part_for(StreamIdentity stream) {
    std::shared_ptr<Part> &part = parts_[stream.name];
    // The earlier stream at this address is gone, but its work may not have ended.
    if (part && stream.differs_from(part->stream_id)) {
        if (part->was_captured) {
            parts_of_graphs_.push_back(part);
        } else {
            close(*part);
        }
        part = nullptr;
    }
    if (!part) {
        part = std::make_shared<Part>();
        part->is_closed = is_closed_;
    }
    part->stream_id = stream.id != 0 ? stream.id : part->stream_id;
    part->was_captured = part->was_captured || stream.id == 0;
    return part;
}

/// Some pools only ever have one block, such as a segment that another allocator cuts up. So a
/// first block of whole pages gets no more than its size. The rest of its usual chunk comes if more
/// blocks do, and the pool is then as large as it would have been. The mutex must be held.
uint64_t PrivatePool::chunk_size_for(const Part &part, uint64_t size) const noexcept {
    if (!has_had_chunk_ && size % smallest_chunk == 0) {
        return size;
    }
    return size <= part.rest_of_first_chunk ? part.rest_of_first_chunk : usual_chunk_size(size);
}

Block *PrivatePool::add_chunk(Part &part, const Request &request, uint64_t size) {
    BlockHeap &heap = part.heap;
    auto chunk = std::make_unique<Chunk>();
    PendingWork inherited;
    {
        const Captures::CapturingThread capturing;
        chunk->allocation = pool_.allocate(pool_.arenas().common(),
                                           {.size = size,
                                            .alignment = request.alignment,
                                            .label = "",
                                            .hidden = true,
                                            .granule = request.granule,
                                            .exposed_stream = request.exposed_stream},
                                           inherited);
    }
    const Range range = chunk->allocation.block->range();
    std::unique_lock lock(mutex_, std::defer_lock);
    Block *hole = nullptr;
    try {
        // On the host, since no stream can be made to wait on behalf of a graph's replays.
        MarkSet marks;
        inherited.collect(range, Access::write, marks);
        marks.wait(Deadline::interruptible());
        lock.lock();
        chunks_.try_emplace(range.begin);
        hole = heap.add_span(range, BlockHeap::Joins::never);
    } catch (...) {
        chunk->allocation.arena->free(chunk->allocation.block, inherited);
        throw;
    }
    if (diagnostics.sanitizer) {
        sanitizer_annotations::add_block(range, "");
    }
    chunks_.at(range.begin) = std::move(chunk);
    if (!std::exchange(has_had_chunk_, true)) {
        part.rest_of_first_chunk = usual_chunk_size(request.size) - size;
    } else if (size == part.rest_of_first_chunk) {
        part.rest_of_first_chunk = 0;
    }
    return heap.allocate_in(hole, request.block_size(), request.alignment);
}

void PrivatePool::free(Part &part, Block *block) noexcept {
    const std::lock_guard lock(mutex_);
    if (Block *hole = part.heap.free(block); part.is_closed && hole->fills_its_span()) {
        retire(part.heap, hole);
    }
}

void PrivatePool::close() noexcept {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    for (const auto &[name, part] : parts_) {
        if (part) {
            close(*part);
        }
    }
    for (const auto &part : parts_of_graphs_) {
        close(*part);
    }
}

void PrivatePool::close(Part &part) noexcept {
    part.is_closed = true;
    deferring_errors([&] {
        std::vector<Block *> idle;
        part.heap.for_each_hole(0, [&](Block *hole) {
            if (hole->fills_its_span()) {
                idle.push_back(hole);
            }
        });
        for (Block *hole : idle) {
            retire(part.heap, hole);
        }
    });
}

void PrivatePool::retire(BlockHeap &heap, Block *hole) noexcept {
    const uint64_t address = hole->address;
    deferring_errors([&] {
        heap.remove(hole, hole->range());
        retired_.add(std::move(chunks_.extract(address).mapped()));
    });
}

} // namespace gpumem
