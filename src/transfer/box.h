// The geometry of rectangles and boxes of bytes.
#pragma once

#include <algorithm>
#include <cstdint>

namespace gpumem {

struct BoxShape {
    uint64_t width; // in bytes
    uint64_t height;
    uint64_t depth; // at least 1

    uint64_t bytes() const noexcept { return width * height * depth; }
};

/// Where the rows of one end lie. They ascend and never overlap.
struct Grid {
    uint64_t address;
    uint64_t row_pitch;
    uint64_t layer_pitch;

    uint64_t row(uint64_t index, uint64_t layer) const noexcept {
        return address + layer * layer_pitch + index * row_pitch;
    }
    Grid from(uint64_t column, uint64_t index, uint64_t layer) const noexcept {
        return {row(index, layer) + column, row_pitch, layer_pitch};
    }
};

/// A copy of at least one byte.
struct BoxCopy {
    Grid to;
    Grid from;
    BoxShape shape;

    // Its two halves, when it stops on the way at `address` with no gaps between its rows.
    BoxCopy packing(uint64_t address) const noexcept { return {packed(address), from, shape}; }
    BoxCopy unpacking(uint64_t address) const noexcept { return {to, packed(address), shape}; }

    Grid packed(uint64_t address) const noexcept {
        return {address, shape.width, shape.width * shape.height};
    }
};

/// Cuts a copy into bands of at most `limit` bytes: of whole layers, or else whole rows, if they
/// fit.
class Bands {
public:
    Bands(const BoxCopy &whole, uint64_t limit) noexcept
        : whole_(whole), step_{std::min(limit, whole.shape.width),
                               std::clamp<uint64_t>(limit / whole.shape.width, 1,
                                                    whole.shape.height),
                               std::clamp<uint64_t>(limit / whole.shape.width / whole.shape.height,
                                                    1, whole.shape.depth)},
          across_((whole.shape.width - 1) / step_.width + 1),
          down_((whole.shape.height - 1) / step_.height + 1),
          count_(across_ * down_ * ((whole.shape.depth - 1) / step_.depth + 1)) {}

    uint64_t count() const noexcept { return count_; }
    uint64_t largest() const noexcept { return step_.bytes(); }

    BoxCopy operator[](uint64_t index) const noexcept {
        const uint64_t column = index % across_ * step_.width;
        const uint64_t row = index / across_ % down_ * step_.height;
        const uint64_t layer = index / across_ / down_ * step_.depth;
        return {whole_.to.from(column, row, layer),
                whole_.from.from(column, row, layer),
                {std::min(step_.width, whole_.shape.width - column),
                 std::min(step_.height, whole_.shape.height - row),
                 std::min(step_.depth, whole_.shape.depth - layer)}};
    }

private:
    BoxCopy whole_;
    BoxShape step_;
    uint64_t across_;
    uint64_t down_;
    uint64_t count_;
};

/// The same copy in as few dimensions as both ends allow. Only a box has a depth above 1, and only
/// a box or a rectangle a height above 1.
BoxCopy simplified(BoxCopy box) noexcept;

/// Whether any byte is in both ends, whose rows may well interleave.
bool shares_bytes(const BoxCopy &box) noexcept;

} // namespace gpumem
