// Ranges that count as one run of bytes, in the order in which they were added.
#pragma once

#include "base/range.h"

#include <algorithm>
#include <vector>

namespace gpumem {

/// The ranges are of addresses, or of offsets in a file. A position counts bytes of the whole run.
class Extents {
public:
    Extents() = default;
    explicit Extents(Range only) { add(only); }

    void add(Range range) {
        extents_.push_back({size_, range});
        size_ += range.size();
    }

    /// Makes one extent of ranges that follow each other. That is not for device memory, since the
    /// driver refuses a copy that crosses from one allocation into the next.
    void join(Range range) {
        if (extents_.empty() || extents_.back().range.end != range.begin) {
            add(range);
            return;
        }
        extents_.back().range.end = range.end;
        size_ += range.size();
    }

    uint64_t size() const noexcept { return size_; }

    /// Calls `visit(range, skipped)` for each part of the `size` bytes from `position` on.
    /// `skipped` counts those of them that came before that part.
    template <typename Visit>
    void for_each(uint64_t position, uint64_t size, Visit &&visit) const {
        auto extent = std::ranges::upper_bound(extents_, position, {}, &Extent::position) - 1;
        for (uint64_t skipped = 0; skipped < size; ++extent) {
            const uint64_t begin = extent->range.begin + (position + skipped - extent->position);
            const uint64_t length = std::min(extent->range.end - begin, size - skipped);
            visit(Range{begin, begin + length}, skipped);
            skipped += length;
        }
    }

private:
    struct Extent {
        uint64_t position;
        Range range;
    };

    std::vector<Extent> extents_;
    uint64_t size_ = 0;
};

} // namespace gpumem
