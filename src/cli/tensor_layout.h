// How a kept buffer appears in a safetensors file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gpumem::cli {

struct TensorLayout {
    // From metadata such as {"dtype": "float32", "shape": [2, 3], "strides": [1, 2]}, where the
    // strides are optional. A buffer that it does not describe is plain bytes.
    static TensorLayout of(std::string_view metadata, uint64_t buffer_size);

    // The fields "dtype" and "shape" of its entry in the file's header.
    std::string header_fields() const;

    // The elements of a buffer with strides, one row after another.
    std::string gather(std::string_view buffer) const;

    std::string type = "U8"; // empty if the format has no such type
    uint64_t element_size = 1;
    std::vector<uint64_t> shape;
    std::vector<uint64_t> strides; // in elements; empty if the rows are in order
    uint64_t size = 0;             // in the file
};

} // namespace gpumem::cli
