// Memory for work that is never seen to end, such as the replays of another library's graph.
#pragma once

#include "base/lock_order.h"
#include "memory/context_memory.h"
#include "order/deferred_release.h"
#include "stream/stream_identity.h"

namespace gpumem {

/// Cuts blocks from chunks of the device pool. Those stay live, and so never move.
class PrivatePool : public std::enable_shared_from_this<PrivatePool> {
public:
    /// The chunks that it has finished with go to `retired`.
    PrivatePool(ContextMemory &context_memory, ReleaseQueue &retired);

    struct Taken {
        uint64_t address;
        std::shared_ptr<void> block; // frees it, and keeps this pool and its context alive
    };
    /// The label must outlive the block.
    Taken allocate(const Request &request, StreamIdentity stream);

    /// From now on, each chunk retires once it has no live block.
    void close() noexcept;

private:
    struct Live;

    /// One stream's blocks. A block is reused only in that stream's order.
    struct Part {
        BlockHeap heap;
        uint64_t stream_id = 0;
        uint64_t rest_of_first_chunk = 0; // that it has not yet taken
        /// Then a graph may use its holes for as long as the pool is open.
        bool was_captured = false;
        /// Then each chunk retires once it has no live block.
        bool is_closed = false;
    };

    std::shared_ptr<Part> part_for(StreamIdentity stream);
    uint64_t chunk_size_for(const Part &part, uint64_t size) const noexcept;
    Block *add_chunk(Part &part, const Request &request, uint64_t size);
    void free(Part &part, Block *block) noexcept;
    void close(Part &part) noexcept;
    void retire(BlockHeap &heap, Block *hole) noexcept;

    std::shared_ptr<void> context_;
    Pool &pool_;
    ReleaseQueue &retired_;

    Mutex<LockRank::registry> mutex_;
    std::map<uint64_t, std::shared_ptr<Part>> parts_;             // by the stream's name
    std::vector<std::shared_ptr<Part>> parts_of_graphs_;          // whose streams are gone
    std::map<uint64_t, std::unique_ptr<DeferredRelease>> chunks_; // by address
    bool has_had_chunk_ = false;
    bool is_closed_ = false;
};

} // namespace gpumem
