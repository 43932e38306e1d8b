// Structs that start with their own size, so that they can grow.
#pragma once

#include "api/call.h"

namespace gpumem::api {

void read_resized(const void *given, void *known, size_t known_size, size_t narrow_size);
void write_resized(const void *known, size_t known_size, void *given);

/// Each options struct starts with 4-byte fields. This is where those end.
template <typename Options>
constexpr size_t narrow_fields_size() noexcept {
    if constexpr (requires(Options options) { options.block; }) {
        return offsetof(Options, block) + sizeof(Options::block);
    } else if constexpr (requires(Options options) { options.reserved; }) {
        return offsetof(Options, reserved) + sizeof(uint32_t);
    } else {
        return offsetof(Options, flags) + sizeof(uint32_t);
    }
}

/// NULL gives all defaults.
template <typename Options>
Options read_options(const Options *given, uint32_t known_flags) {
    Options options{};
    if (given != nullptr && given->struct_size == sizeof options) [[likely]] {
        options = *given;
    } else if (given != nullptr) {
        Options resized{};
        read_resized(given, &resized, sizeof resized, narrow_fields_size<Options>());
        options = resized;
    }
    if ((options.flags & ~known_flags) != 0) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "unknown flags ", Hex{options.flags & ~known_flags});
    }
    if constexpr (requires { options.reserved; }) {
        if (options.reserved != 0) {
            fail(GPUMEM_ERROR_INVALID_ARGUMENT, "the `reserved` field must be 0, not ",
                 options.reserved);
        }
    }
    return options;
}

/// Gives at least the granule.
inline uint64_t checked_alignment(uint64_t alignment) {
    if ((alignment & (alignment - 1)) != 0 || alignment > gibibyte) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT,
             "the alignment must be a power of two up to 1 GiB, not ", alignment);
    }
    return std::max(alignment, BlockHeap::granule);
}

/// Checks `out` before the work is done.
void require_result(const void *out);

/// Fills as much of `out` as its `struct_size` allows.
template <typename Result, typename Body>
gpumem_status_t produce_struct(Result *out, Body &&body) noexcept {
    return call([&] {
        require_result(out);
        const Result result = body();
        write_resized(&result, sizeof result, out);
    });
}

} // namespace gpumem::api
