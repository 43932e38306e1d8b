// Device memory that is named by its address, and ordered by its stream.
#pragma once

#include "base/lock_order.h"
#include "memory/buffer.h"
#include "pointer/private_pool.h"
#include "pointer/raw_streams.h"

namespace gpumem {

/// One context's share. The addresses themselves are kept process-wide, so a free needs no context.
class Pointers {
public:
    explicit Pointers(ContextMemory &context_memory) noexcept
        : context_memory_(context_memory), pool_(context_memory.pool(MemoryKind::device)),
          captures_(context_memory.streams().captures()), streams_(context_memory) {}

    Device &device() const noexcept { return context_memory_.device(); }

    uint64_t allocate(uint64_t size, CUstream stream, PointerOrder order = PointerOrder::stream);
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

    void begin_capture();
    void end_capture() { captures_.end_announced(); }
    /// Marks each of them. False, with no mark added, if that could disturb a capture.
    bool try_marking(std::span<const std::shared_ptr<UntrackedWork>> works, MarkSet &out);

    void forget(CUstream stream) { streams_.forget(stream); }
    /// For the context's end. False if a stream is being captured, and cannot be forgotten yet.
    bool forget_all() { return streams_.forget_all(); }
    /// For the context's end: adds the untracked work that may still use its memory. False if a
    /// capture is in the way.
    bool find_last_work(MarkSet &out);

private:
    void follow(CUstream stream, const MarkSet &marks) const;
    uint64_t allocate_guarded(uint64_t size, CUstream stream, Arena &arena, PointerOrder order);

    ContextMemory &context_memory_;
    Pool &pool_;
    Captures &captures_;
    ReleaseQueue retired_;
    RawStreams streams_;
    bool has_marked_last_work_ = false;
    MarkSet last_work_; // on the whole device
};

} // namespace gpumem
