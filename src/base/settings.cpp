#include "base/settings.h"

#include "base/error.h"

namespace gpumem {

uint64_t parse_size(std::string_view input, uint64_t whole) {
    const SizeReading size = read_size(input, whole);
    if (!size.problem.empty()) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, size.problem);
    }
    return size.bytes;
}

uint64_t parse_size_setting(const char *name, std::string_view value, uint64_t whole) {
    try {
        return parse_size(value, whole);
    } catch (const Error &error) {
        throw error.prefixed(text(name, ": "));
    }
}

} // namespace gpumem
