#include "transfer/box.h"

namespace gpumem {

BoxCopy simplified(BoxCopy box) noexcept {
    auto &[to, from, shape] = box;
    if (to.row(shape.height, 0) == to.row(0, 1) && from.row(shape.height, 0) == from.row(0, 1)) {
        shape = {shape.width, shape.height * shape.depth, 1};
    }
    for (int dimension = 0; dimension < 2; ++dimension) {
        if (shape.height == 1 || (to.row_pitch == shape.width && from.row_pitch == shape.width)) {
            shape = {shape.width * shape.height, shape.depth, 1};
            to.row_pitch = to.layer_pitch;
            from.row_pitch = from.layer_pitch;
        }
    }
    return box;
}

bool shares_bytes(const BoxCopy &box) noexcept {
    const auto &[to, from, shape] = box;
    // Different columns of one image, the usual case, need no walk.
    const uint64_t pitch = to.row_pitch;
    if (shape.depth == 1 && shape.height > 1 && from.row_pitch == pitch) {
        const uint64_t shift =
            (std::max(to.address, from.address) - std::min(to.address, from.address)) % pitch;
        if (shift >= shape.width && pitch - shift >= shape.width) {
            return false;
        }
    }
    const uint64_t rows = shape.height * shape.depth;
    for (uint64_t written = 0, read = 0; written < rows && read < rows;) {
        const uint64_t destination = to.row(written % shape.height, written / shape.height);
        const uint64_t source = from.row(read % shape.height, read / shape.height);
        if (std::max(destination, source) - std::min(destination, source) < shape.width) {
            return true;
        }
        ++(destination < source ? written : read);
    }
    return false;
}

} // namespace gpumem
