// Memory for work that is never seen to end, such as the replays of another library's graph.
#pragma once

#include "base/lock_order.h"
#include "pointer/private_part.h"
#include "stream/stream_identity.h"

namespace gpumem {

/// Each stream has a part of its own, so that a block is reused only in that stream's order.
class PrivatePool {
public:
    /// The chunks that it has finished with go to `retired`.
    PrivatePool(Pool &pool, ReleaseQueue &retired) noexcept
        : context_(pool.arenas().common().owner()), pool_(pool), retired_(retired) {}
    PrivatePool(const PrivatePool &) = delete;
    PrivatePool &operator=(const PrivatePool &) = delete;
    ~PrivatePool() { close(); }

    /// The label must outlive the block.
    PrivateBlock allocate(const Request &request, StreamIdentity stream);

    /// The stream that a part serves.
    struct User {
        uint64_t id = 0;
        /// Then a graph may use the part's holes for as long as the pool is open.
        bool was_captured = false;

        /// Whether a request from a stream with that id would change none of this.
        bool is_same_as(uint64_t stream_id) const noexcept {
            return stream_id == 0 ? was_captured : stream_id == id;
        }
    };
    /// The part that served the last call of `allocate`, if any.
    struct Recent {
        PrivatePart *part = nullptr;
        User user;
    };
    /// It and the part's blocks are guarded by `quick_lock`.
    const Recent &recent() const noexcept { return recent_; }
    ArenaLock &quick_lock() const noexcept { return arena_.lock(); }
    /// Where its chunks come from, and its blocks count.
    Arena &arena() const noexcept { return arena_; }

    /// From now on, each chunk retires once it has no live block.
    void close() noexcept;

private:
    struct Known {
        std::shared_ptr<PrivatePart> part;
        User user;
        uint64_t rest_of_first_chunk = 0; // that it has not yet taken
    };

    Known &find_or_open(StreamIdentity stream, bool is_per_thread);
    void set_recent(Recent recent) noexcept;
    uint64_t chunk_size_for(const Known &known, uint64_t size) const noexcept;
    void note_chunk(Known &known, uint64_t size, uint64_t chunk_size) noexcept;

    std::shared_ptr<void> context_;
    Pool &pool_;
    Arena &arena_ = pool_.arenas().common();
    ReleaseQueue &retired_;
    Recent recent_;

    Mutex<LockRank::registry> mutex_;
    std::map<uint64_t, Known> known_;                           // by the stream's name
    std::vector<std::shared_ptr<PrivatePart>> parts_of_graphs_; // whose streams are gone
    bool has_had_chunk_ = false;
    bool is_closed_ = false;
};

} // namespace gpumem
