#include "memory/private_pool.h"

#include "pool/announcer.h"

namespace gpumem {
namespace {

/// Small blocks share a chunk, and a large one has its own.
uint64_t chunk_size_for(uint64_t size) noexcept {
    return size >= Request::size_limit
               ? size
               : align_up(size,
                          size < 8 * mebibyte && size >= mebibyte ? 16 * mebibyte : 2 * mebibyte);
}

} // namespace

void RetiredChunks::add(std::list<Allocation> &from,
                        std::list<Allocation>::iterator chunk) noexcept {
    const std::lock_guard lock(mutex_);
    chunks_.splice(chunks_.end(), from, chunk);
}

void RetiredChunks::release() {
    std::list<Allocation> chunks;
    if (const std::lock_guard lock(mutex_); device_.captures == 0) {
        chunks.swap(chunks_);
    }
    if (chunks.empty()) {
        return;
    }
    const auto put_back = [&] {
        const std::lock_guard lock(mutex_);
        chunks_.splice(chunks_.end(), chunks);
    };
    try {
        if (!device_.wait_unless_capturing()) {
            put_back();
            return;
        }
    } catch (const Error &error) {
        if (!error.ends_all_work()) {
            put_back();
            throw;
        }
    }
    for (const Allocation &chunk : chunks) {
        if (diagnostics.sanitizer) {
            announcer::remove_block(chunk.block->range());
        }
        PendingWork none;
        chunk.arena->free(chunk.block, none);
    }
}

struct PrivatePool::Live {
    explicit Live(std::shared_ptr<PrivatePool> owner)
        : owner(std::move(owner)), listing(this->owner->pool_.arenas().common(), "") {}
    Live(const Live &) = delete;
    Live &operator=(const Live &) = delete;
    ~Live() {
        listing.show({});
        if (block != nullptr) {
            owner->free(*heap, block);
        }
    }

    std::shared_ptr<PrivatePool> owner;
    Arena::Listing listing;
    BlockHeap *heap = nullptr;
    Block *block = nullptr;
};

PrivatePool::PrivatePool(Home &home, RetiredChunks &retired)
    : context_(home.pool(MemoryKind::device).arenas().common().owner()),
      pool_(home.pool(MemoryKind::device)), retired_(retired) {}

PrivatePool::Taken PrivatePool::allocate(uint64_t size, CUstream stream) {
    const auto live = std::make_shared<Live>(shared_from_this());
    {
        const std::lock_guard lock(mutex_);
        live->heap = &heaps_[stream];
        if (size < Request::size_limit) {
            live->block = live->heap->allocate_thoroughly(align_up(size, BlockHeap::granule),
                                                          BlockHeap::granule);
        }
    }
    if (live->block == nullptr) {
        live->block = add_chunk(*live->heap, size);
    }
    const uint64_t address = live->block->address;
    live->listing.show({address, address + size});
    pool_.arenas().note_growth(live->listing.arena());
    return {address, live};
}

Block *PrivatePool::add_chunk(BlockHeap &heap, uint64_t size) {
    std::list<Allocation> chunk(1);
    PendingWork inherited;
    {
        const UntrackedStream::Capturer capturer;
        chunk.front() =
            pool_.allocate(pool_.arenas().common(),
                           {chunk_size_for(size), BlockHeap::granule, "", false, true}, inherited);
    }
    const Range range = chunk.front().block->range();
    std::unique_lock lock(mutex_, std::defer_lock);
    Block *hole = nullptr;
    try {
        // On the host, since no stream can be made to wait on behalf of a graph's replays.
        MarkSet marks;
        inherited.collect(range, Access::write, marks);
        marks.wait(Deadline::never());
        lock.lock();
        hole = heap.add_span(range, BlockHeap::Joins::never);
    } catch (...) {
        chunk.front().arena->free(chunk.front().block, inherited);
        throw;
    }
    if (diagnostics.sanitizer) {
        announcer::add_block(range, "");
    }
    chunks_.splice(chunks_.end(), chunk);
    return heap.allocate_in(hole, align_up(size, BlockHeap::granule), BlockHeap::granule);
}

void PrivatePool::free(BlockHeap &heap, Block *block) noexcept {
    const std::lock_guard lock(mutex_);
    if (Block *hole = heap.free(block); is_closed_ && hole->fills_its_span()) {
        retire(heap, hole);
    }
}

void PrivatePool::close() noexcept {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    for (auto &[stream, heap] : heaps_) {
        deferring_errors([&, &heap = heap] {
            std::vector<Block *> idle;
            heap.for_each_hole_at_an_edge([&](Block *hole) {
                if (hole->fills_its_span()) {
                    idle.push_back(hole);
                }
            });
            for (Block *hole : idle) {
                retire(heap, hole);
            }
        });
    }
}

void PrivatePool::retire(BlockHeap &heap, Block *hole) noexcept {
    const uint64_t address = hole->address;
    deferring_errors([&] {
        heap.remove(hole, hole->range());
        retired_.add(chunks_, std::find_if(chunks_.begin(), chunks_.end(),
                                           [address](const Allocation &chunk) {
                                               return chunk.block->address == address;
                                           }));
    });
}

} // namespace gpumem
