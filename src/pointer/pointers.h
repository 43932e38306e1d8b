// Device memory that is named by its address, and ordered by its stream.
#pragma once

#include "base/lock_order.h"
#include "memory/buffer.h"
#include "pointer/private_pool.h"

namespace gpumem {

/// One context's share. The addresses themselves are kept process-wide, so a free needs no context.
class Pointers {
public:
    explicit Pointers(ContextMemory &context_memory) noexcept
        : context_memory_(context_memory), pool_(context_memory.pool(MemoryKind::device)),
          captures_(context_memory.streams().captures()) {}

    Device &device() const noexcept { return context_memory_.device(); }

    uint64_t allocate(uint64_t size, CUstream stream);
    static void note_use(uint64_t address, CUstream stream);
    /// Returns the fatal status that is already known, or success.
    static gpumem_status_t free(uint64_t address);

    static bool is_live(uint64_t address);

    std::shared_ptr<PrivatePool> make_private_pool() {
        return std::make_shared<PrivatePool>(context_memory_, retired_);
    }
    uint64_t allocate_private(PrivatePool &pool, uint64_t size, CUstream stream);
    /// Gives the pool the chunks that private pools have finished with, after waiting for the
    /// device. Does nothing if there are none, or during a capture, which the wait would ruin.
    void release_retired();
    /// For the context's end: whether another context's capture keeps that from being done.
    bool must_wait_to_release() {
        return captures_.is_any_open_but_those_announced_here() && !retired_.empty();
    }

    void begin_capture();
    void end_capture() { captures_.end_announced(); }
    /// Adds a mark on each stream. False, with none added, if that could disturb a capture.
    bool try_marking(std::span<UntrackedStream *const> streams, MarkSet &out);

    void forget(CUstream stream);
    /// A stream that is being captured cannot be forgotten yet: then this returns false.
    bool forget_all();

private:
    Arena &arena_of(CUstream stream);
    Arena *known_arena_of(CUstream stream);
    uint64_t allocate_guarded(uint64_t size, Arena &arena);

    ContextMemory &context_memory_;
    Pool &pool_;
    Captures &captures_;
    ReleaseQueue retired_;
    Mutex<LockRank::resources> mutex_;              // for giving a stream an arena
    std::array<std::atomic<Arena *>, 64> recent_{}; // by a hash of the stream; checked before use
};

} // namespace gpumem
