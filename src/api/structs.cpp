#include "api/structs.h"

#include <cstring>

namespace gpumem::api {
namespace {

/// A larger size is surely a field that was never set, and following it could crash.
constexpr uint32_t largest_struct = 4096;

uint32_t checked_size(const void *given) {
    uint32_t size = 0;
    std::memcpy(&size, given, sizeof size);
    if (size < sizeof size || size > largest_struct || size % sizeof size != 0) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "`struct_size` is ", size,
             ": set it to the sizeof of the struct");
    }
    return size;
}

} // namespace

void read_resized(const void *given, void *known, size_t known_size, size_t narrow_size) {
    const uint32_t size = checked_size(given);
    if (size > narrow_size && size < known_size && size % sizeof(uint64_t) != 0) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "`struct_size` is ", size,
             ", which ends inside a field");
    }
    const auto *bytes = static_cast<const unsigned char *>(given);
    for (size_t offset = known_size; offset < size; ++offset) {
        if (bytes[offset] != 0) {
            fail(GPUMEM_ERROR_INVALID_ARGUMENT, "`struct_size` is ", size, " and byte ", offset,
                 " is not zero, but this version of gpumem knows only the first ", known_size);
        }
    }
    std::memcpy(known, given, std::min<size_t>(size, known_size));
}

void require_result(const void *out) {
    checked_size(require(out, "out"));
}

void write_resized(const void *known, size_t known_size, void *given) {
    const uint32_t size = checked_size(given);
    std::memset(given, 0, size);
    std::memcpy(given, known, std::min<size_t>(size, known_size));
    std::memcpy(given, &size, sizeof size);
}

} // namespace gpumem::api
