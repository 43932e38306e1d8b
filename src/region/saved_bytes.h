// Where a region's live bytes lie on the host.
#pragma once

#include "pool/snapshot.h"
#include "region/host_memory.h"

#include <span>

namespace gpumem {

/// The blocks lie end to end in the host memory, in the order of their addresses.
class SavedBytes {
public:
    SavedBytes() = default;
    explicit SavedBytes(std::span<const LiveBlock> blocks);

    uint64_t size() const noexcept { return size_; }

    /// Some device bytes that lie together in one chunk of the host memory.
    struct Piece {
        Range range;
        uint64_t offset;
    };
    /// Visits what is saved of a range, in order.
    void for_each_piece(Range range, const std::function<void(Piece)> &visit) const;

    /// How much of the host memory the addresses below `address` take.
    uint64_t size_below(uint64_t address) const noexcept;

    /// The start of the block that lies across `address`, or else `address`.
    uint64_t start_of_block_across(uint64_t address) const noexcept;

private:
    std::vector<Piece>::const_iterator first_ending_after(uint64_t address) const noexcept;

    std::vector<Range> blocks_;
    std::vector<Piece> spans_; // blocks that are nearly adjacent share one, and so one copy
    uint64_t size_ = 0;
};

} // namespace gpumem
