// Device memory that is named by its address, and ordered by its stream.
#pragma once

#include "base/lock_order.h"
#include "memory/buffer.h"
#include "pointer/live_pointers.h"
#include "pointer/private_pool.h"
#include "pointer/raw_streams.h"

namespace gpumem {

/// One context's share. The addresses themselves are kept process-wide, so a free needs no context.
class Pointers {
public:
    explicit Pointers(ContextMemory &context_memory) noexcept
        : context_memory_(context_memory), device_(context_memory.device()),
          pool_(context_memory.pool(MemoryKind::device)),
          captures_(context_memory.streams().captures()), streams_(context_memory) {}

    Device &device() const noexcept { return device_; }
    Pool &pool() const noexcept { return pool_; }
    bool allows_quick_path() const noexcept {
        return !device_.is_dead() && pool_.allows_quick_path();
    }

    /// Null for a size of 0. `part` is the device pool, or a region's part of it.
    Arena *arena_for(const PointerRequest &request, Pool &part);
    /// `arena` is the one that `arena_for` gives.
    uint64_t allocate(Arena &arena, const PointerRequest &request);
    /// Makes a pointer of a block that has been taken for it, if `is_for_its_stream()`. Otherwise
    /// it frees the block and gives 0. If it throws, the block is freed too.
    template <typename Check>
    uint64_t hand_out(LivePointer &&pointer, PendingWork &inherited_work,
                      Check &&is_for_its_stream) {
        const Range range = pointer.allocation.block->range();
        try {
            if (is_for_its_stream()) [[likely]] {
                if (!inherited_work.empty()) [[unlikely]] {
                    follow(pointer, range, inherited_work);
                }
                pool_.arenas().note_growth(*pointer.allocation.arena);
                live_pointers().insert(range.begin, std::move(pointer));
                return range.begin;
            }
        } catch (...) {
            take_back(pointer.allocation, pointer.part, inherited_work);
            throw;
        }
        take_back(pointer.allocation, pointer.part, inherited_work);
        return 0;
    }

    /// The stream is one of `user`'s device, or if that is null of the pointer's own.
    static void note_use(uint64_t address, Pointers *user, CUstream stream);

    struct Held {
        ContextMemory *context_memory = nullptr;
        Range range;
        /// A free of the pointer takes effect only when the last of these has gone.
        std::shared_ptr<void> hold;
        RegionState *region = nullptr;
    };
    /// With the second, the pointer has a hold on itself until it is freed. So a weak reference to
    /// the hold expires just when the memory can be reused.
    enum class Holding : uint8_t { while_referenced, also_until_freed };
    static Held hold(uint64_t address, Holding holding = Holding::while_referenced);

    /// A size of 0 means that the address is not a live pointer.
    struct Info {
        int device = 0;
        uint64_t size = 0;
        CUstream stream = nullptr;
    };
    static Info info_of(uint64_t address) noexcept;
    /// These two return the fatal status that is already known, or success.
    static gpumem_status_t free_if_live(uint64_t address, Info &out);
    static gpumem_status_t free(uint64_t address);
    /// The same, and its reuse also follows the work that is on `stream`.
    static gpumem_status_t free_on(uint64_t address, CUstream stream);

    static bool is_live(uint64_t address) noexcept { return info_of(address).size != 0; }

    PrivatePool make_private_pool(Pool &part) noexcept { return {part, retired_}; }
    uint64_t allocate_private(PrivatePool &pool, const PointerRequest &request);
    /// Gives the pool the chunks that private pools have finished with, after waiting for the
    /// device. Does nothing if there are none, or during a capture, which the wait would ruin.
    void release_retired();
    /// The same, after waiting for the frees that could not end at once, unless a capture is still
    /// in their way.
    void release_for_shortage();
    /// For such a free to hold, once nothing but running work is in its way.
    std::shared_ptr<void> late_free_token();
    /// Until then it counts itself here.
    std::atomic<uint64_t> &frees_behind_captures() noexcept { return frees_behind_captures_; }

    /// Keeps the context alive.
    std::shared_ptr<void> context() const noexcept { return pool_.arenas().common().owner(); }
    const std::shared_ptr<DeviceWork> &device_work() const noexcept {
        return context_memory_.streams().device_work();
    }

    void begin_capture();
    void end_capture() { captures_.end_announced(); }
    /// False, with no mark added, if that could disturb a capture. A dead device needs no mark.
    bool try_marking(UntrackedWork &work, MarkSet &out);

    void forget(CUstream stream) { streams_.forget(stream); }
    /// For the context's end. False if a stream is being captured, and cannot be forgotten yet.
    bool forget_all() { return streams_.forget_all(); }
    /// For the context's end: adds the untracked work that may still use its memory. False if a
    /// capture is in the way.
    bool find_last_work(MarkSet &out);

private:
    void follow(const LivePointer &pointer, Range range, const PendingWork &work) const;
    static void follow_without_note(uint64_t address, CUstream stream);
    static void take_back(Allocation allocation, PrivatePart *part, PendingWork &work) noexcept;
    uint64_t allocate_guarded(Arena &arena, const PointerRequest &request);
    PrivateBlock take_private(PrivatePool &pool, Request request, StreamIdentity stream);

    ContextMemory &context_memory_;
    Device &device_;
    Pool &pool_;
    Captures &captures_;
    ReleaseQueue retired_;
    RawStreams streams_;
    std::atomic<bool> has_had_late_frees_{false};
    std::atomic<uint64_t> frees_behind_captures_{0};
    bool has_marked_last_work_ = false;
    MarkSet last_work_; // on the whole device
};

} // namespace gpumem
