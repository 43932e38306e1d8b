// One stream's blocks in a private pool, and the chunks of the device pool that they are cut from.
#pragma once

#include "memory/context_memory.h"
#include "order/deferred_release.h"

namespace gpumem {

/// Its chunks stay live in the device pool, and so never move. The lock of that pool's common arena
/// guards it. Once closed, it keeps itself alive for as long as it has live blocks.
class PrivatePart : public std::enable_shared_from_this<PrivatePart> {
public:
    /// The chunks that it has finished with go to `retired`.
    PrivatePart(Pool &pool, ReleaseQueue &retired, uint64_t stream_name);

    uint64_t stream_name() const noexcept { return stream_name_; }

    /// In constant time, for a part that is open. The lock must be held. Null if nothing fits.
    Block *allocate_quickly(const Request &request) {
        return make_live(blocks_.heap().allocate(request.block_size(), request.alignment), request);
    }
    /// Null if nothing fits.
    Block *allocate(const Request &request);
    Block *allocate_in_new_chunk(const Request &request, uint64_t chunk_size);

    /// The part may be gone when this returns.
    void free(Block *block) noexcept {
        blocks_.trace_free(*block);
        std::unique_lock guard(lock());
        Block *hole = blocks_.free(block);
        --live_blocks_;
        if (is_closed_) [[unlikely]] {
            finish_free_when_closed(hole, guard);
        }
    }

    /// From now on, each chunk retires once it has no live block.
    void close() noexcept;

private:
    ArenaLock &lock() const noexcept { return blocks_.arena().lock(); }

    Block *make_live(Block *block, const Request &request) noexcept {
        if (block != nullptr) [[likely]] {
            blocks_.count(*block, request);
            ++live_blocks_;
        }
        return block;
    }
    void keep_alive_if_needed() noexcept;
    void finish_free_when_closed(Block *hole, std::unique_lock<ArenaLock> &guard) noexcept;
    std::unique_ptr<DeferredRelease> remove_chunk(Block *hole);

    std::shared_ptr<void> context_;
    Pool &pool_;
    ReleaseQueue &retired_;
    uint64_t stream_name_;

    Arena::InnerHeap blocks_;
    uint64_t live_blocks_ = 0;
    bool is_closed_ = false;
    std::shared_ptr<PrivatePart> self_;
    std::map<uint64_t, std::unique_ptr<DeferredRelease>> chunks_; // by address
};

struct PrivateBlock {
    PrivatePart *part = nullptr;
    Block *block = nullptr;
};

} // namespace gpumem
