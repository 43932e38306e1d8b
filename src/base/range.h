// Address ranges and the arithmetic on sizes.
#pragma once

#include <cstdint>

namespace gpumem {

inline constexpr uint64_t kibibyte = uint64_t{1} << 10;
inline constexpr uint64_t mebibyte = uint64_t{1} << 20;
inline constexpr uint64_t gibibyte = uint64_t{1} << 30;

/// The addresses from `begin` up to, and without, `end`.
struct Range {
    uint64_t begin = 0;
    uint64_t end = 0;

    constexpr uint64_t size() const noexcept { return end - begin; }
    constexpr bool empty() const noexcept { return end <= begin; }
    constexpr bool contains(Range other) const noexcept {
        return begin <= other.begin && other.end <= end;
    }
    constexpr bool overlaps(Range other) const noexcept {
        return begin < other.end && other.begin < end;
    }
    constexpr bool operator==(const Range &) const = default;
};

/// `alignment` is a power of two, and the result must fit.
constexpr uint64_t align_up(uint64_t value, uint64_t alignment) noexcept {
    return (value + alignment - 1) & ~(alignment - 1);
}

constexpr uint64_t align_down(uint64_t value, uint64_t alignment) noexcept {
    return value & ~(alignment - 1);
}

/// The whole pages inside a range. Empty if there are none.
constexpr Range whole_pages(Range range, uint64_t page_size) noexcept {
    return {align_up(range.begin, page_size), align_down(range.end, page_size)};
}

/// Host and device share one address space, which the driver counts in integers.
inline void *to_pointer(uint64_t address) noexcept {
    return reinterpret_cast<void *>(address); // NOLINT(performance-no-int-to-ptr)
}

inline uint64_t to_address(const void *pointer) noexcept {
    return reinterpret_cast<uint64_t>(pointer);
}

} // namespace gpumem
