// Copies of rectangles and boxes, whose rows need not follow each other.
#pragma once

#include "transfer/box.h"
#include "transfer/place.h"

namespace gpumem {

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
