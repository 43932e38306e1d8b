// Moves ordinary host memory, or a file, to or from the device through a ring of pinned memory.
#pragma once

#include "transfer/copy_threads.h"
#include "transfer/file_end.h"
#include "transfer/staging.h"

#include <deque>

namespace gpumem {

/// The copy threads copy small pieces between the caller's memory and the ring, while the caller
/// alone talks to the driver, and sends whole runs of pieces over the link. So the two overlap from
/// the first few microseconds on, and the threads never contend for the driver's locks.
class StagedCopy final : CopyJob {
public:
    enum class Direction : bool { up, down };

    /// `stream` is leased, and has nothing to wait for. It may have work left when `run` returns
    /// or throws, and must be waited for before this is destroyed. `is_optional` is the ring's.
    StagedCopy(ContextMemory &context_memory, Direction direction, uint64_t device_address,
               uint64_t host_address, uint64_t size, bool is_optional);
    /// The same with a file, which has as many bytes as `device` and outlives this.
    StagedCopy(ContextMemory &context_memory, Direction direction, Extents device, FileEnd &file);

    void run(Stream &stream);
    const Buffer &ring() const noexcept { return *ring_; }

private:
    /// A copy over the link, of the pieces before `end` that no earlier one had.
    struct Batch {
        uint64_t end;
        Mark mark;
    };

    StagedCopy(ContextMemory &context_memory, Direction direction, Extents device,
               uint64_t piece_bytes, bool is_optional);

    void work_on(uint64_t piece) noexcept override;
    bool step_up(Stream &stream);
    bool step_down(Stream &stream);
    uint64_t place_of(uint64_t piece) const noexcept {
        return (first_place_ + piece) % ring_pieces_;
    }
    /// The first piece after the unsent ones that lie together in the ring.
    uint64_t next_wrap() const noexcept { return sent_ + ring_pieces_ - place_of(sent_); }
    uint64_t next_batch_end() const noexcept;
    void send(Stream &stream, uint64_t end);
    bool notice_landed();
    void notice_copied() noexcept;

    Direction direction_;
    Extents device_;
    uint64_t host_address_ = 0;
    FileEnd *file_ = nullptr; // the host's end, if there is no address
    uint64_t size_;
    uint64_t piece_bytes_;
    uint64_t ring_pieces_;
    uint64_t first_place_;
    HostCopy copy_to_ring_;
    Ref<Buffer> ring_;
    std::vector<std::atomic<uint64_t>> finished_; // by place in the ring: its last piece, plus 1

    // The caller's own. Each counts the pieces from the first on.
    uint64_t copied_ = 0;
    uint64_t sent_ = 0;
    uint64_t landed_ = 0;
    std::deque<Batch> batches_;
};

} // namespace gpumem
