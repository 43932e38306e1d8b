// Copies of rectangles and boxes, whose rows need not follow each other.
#pragma once

#include "transfer/place.h"

namespace gpumem {

struct BoxShape {
    uint64_t width; // in bytes
    uint64_t height;
    uint64_t depth; // at least 1

    uint64_t bytes() const noexcept { return width * height * depth; }
};

/// A pitch of 0 leaves no gap.
struct PitchedPlace {
    Place place;
    uint64_t row_pitch;
    uint64_t layer_pitch;
};

/// With a null stream, it blocks.
void copy_pitched(const PitchedPlace &destination, const PitchedPlace &source, BoxShape shape,
                  Stream *stream);

} // namespace gpumem
