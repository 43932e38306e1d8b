#include "cli/tensor_layout.h"

#include "base/setting_text.h"

#include <algorithm>
#include <array>
#include <optional>

namespace gpumem::cli {
namespace {

struct ElementType {
    std::string_view name;
    const char *in_file;
    uint64_t size;
};

// A reader refuses a whole file for one type that it does not know, so the newest are left out.
constexpr std::array<ElementType, 15> element_types{{{"bool", "BOOL", 1},
                                                     {"uint8", "U8", 1},
                                                     {"int8", "I8", 1},
                                                     {"float8_e4m3fn", "F8_E4M3", 1},
                                                     {"float8_e5m2", "F8_E5M2", 1},
                                                     {"uint16", "U16", 2},
                                                     {"int16", "I16", 2},
                                                     {"float16", "F16", 2},
                                                     {"bfloat16", "BF16", 2},
                                                     {"uint32", "U32", 4},
                                                     {"int32", "I32", 4},
                                                     {"float32", "F32", 4},
                                                     {"uint64", "U64", 8},
                                                     {"int64", "I64", 8},
                                                     {"float64", "F64", 8}}};

// What stands between `opening` and `closing` in the value of a key.
std::optional<std::string_view> field_of(std::string_view metadata, const std::string &key,
                                         char opening, char closing) {
    const size_t at = metadata.find('"' + key + '"');
    const size_t start = at == std::string_view::npos
                             ? at
                             : metadata.find_first_not_of(": \t\r\n", at + key.size() + 2);
    if (start == std::string_view::npos || metadata[start] != opening) {
        return std::nullopt;
    }
    return metadata.substr(start + 1, metadata.find(closing, start + 1) - start - 1);
}

std::optional<std::vector<uint64_t>> numbers_in(std::optional<std::string_view> list) {
    if (!list) {
        return std::nullopt;
    }
    std::vector<uint64_t> numbers;
    while (list->find_first_not_of(" \t\r\n") != std::string_view::npos) {
        const size_t end = std::min(list->find(','), list->size());
        const std::optional<uint64_t> number = read_count(list->substr(0, end), INT64_MAX);
        if (!number) {
            return std::nullopt;
        }
        numbers.push_back(*number);
        list->remove_prefix(std::min(end + 1, list->size()));
    }
    return numbers;
}

std::optional<TensorLayout> described_layout(std::string_view metadata, uint64_t buffer_size) {
    const auto name = field_of(metadata, "dtype", '"', '"');
    const auto shape = numbers_in(field_of(metadata, "shape", '[', ']'));
    const auto strides = field_of(metadata, "strides", '[', ']');
    if (!name || !shape) {
        return std::nullopt;
    }
    TensorLayout layout{"", 1, *shape, numbers_in(strides).value_or(std::vector<uint64_t>())};
    if (strides && layout.strides.size() != shape->size()) {
        return std::nullopt;
    }

    uint64_t count = 1;
    uint64_t reach = 1; // in elements, from the first to past the last
    bool overflows = false;
    for (size_t axis = 0; axis < shape->size(); ++axis) {
        uint64_t step = 0;
        overflows |= __builtin_mul_overflow(count, (*shape)[axis], &count);
        overflows |= strides && count != 0 &&
                     (__builtin_mul_overflow((*shape)[axis] - 1, layout.strides[axis], &step) ||
                      __builtin_add_overflow(reach, step, &reach));
    }
    reach = strides && count != 0 ? reach : count;

    const auto *known = std::ranges::find(element_types, *name, &ElementType::name);
    if (known != element_types.end()) {
        layout.type = known->in_file;
        layout.element_size = known->size;
    } else if (reach != 0) {
        layout.element_size = buffer_size / reach;
    }
    uint64_t needed = 0;
    overflows |= __builtin_mul_overflow(reach, layout.element_size, &needed);
    overflows |= __builtin_mul_overflow(count, layout.element_size, &layout.size);
    return overflows || needed != buffer_size ? std::nullopt : std::optional(layout);
}

} // namespace

TensorLayout TensorLayout::of(std::string_view metadata, uint64_t buffer_size) {
    return described_layout(metadata, buffer_size)
        .value_or(TensorLayout{"U8", 1, {buffer_size}, {}, buffer_size});
}

std::string TensorLayout::header_fields() const {
    std::string lengths;
    for (const uint64_t length : shape) {
        lengths += (lengths.empty() ? "" : ",") + std::to_string(length);
    }
    if (type.empty()) { // Each element's bytes are one more axis.
        lengths += (lengths.empty() ? "" : ",") + std::to_string(element_size);
    }
    return R"("dtype":")" + (type.empty() ? "U8" : type) + R"(","shape":[)" + lengths + "]";
}

std::string TensorLayout::gather(std::string_view buffer) const {
    std::string rows;
    rows.reserve(size);
    std::vector<uint64_t> index(shape.size());
    for (uint64_t offset = 0; rows.size() < size;) {
        rows += buffer.substr(offset * element_size, element_size);
        for (size_t axis = shape.size(); axis-- > 0;) {
            offset += strides[axis];
            if (++index[axis] < shape[axis]) {
                break;
            }
            offset -= strides[axis] * shape[axis];
            index[axis] = 0;
        }
    }
    return rows;
}

} // namespace gpumem::cli
