// What a message says of its pages and buffers. docs/sharing.md has the layout, and later releases
// must go on reading it.
#pragma once

#include "base/range.h"

#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace gpumem::share {

using DeviceUuid = std::array<uint8_t, 16>;

struct Manifest {
    static constexpr uint64_t most_pages = 32'768;
    static constexpr uint64_t largest_page = gibibyte;
    static constexpr uint64_t most_holds = 4'096;
    static constexpr uint64_t most_buffers = 65'536;
    static constexpr uint64_t longest_label = kibibyte;
    static constexpr uint64_t longest_metadata = 64 * kibibyte;
    static constexpr uint64_t most_bytes = 64 * mebibyte;

    struct Entry {
        Range range; // in the pages, laid end to end
        bool is_read_only = false;
        std::string label;
        std::string metadata;
        bool operator==(const Entry &) const = default;
    };

    DeviceUuid device{};
    std::vector<uint64_t> page_sizes;
    uint32_t hold_count = 0;
    bool is_paired = false;
    std::vector<Entry> buffers;

    /// The pages', then the holds', then the pair's.
    size_t descriptor_count() const noexcept {
        return page_sizes.size() + hold_count + (is_paired ? 1 : 0);
    }

    /// Throws OUT_OF_RANGE past a limit.
    std::string encode() const;
    /// Throws INVALID_MESSAGE.
    static Manifest decode(std::string_view bytes);

    bool operator==(const Manifest &) const = default;
};

/// Throws INVALID_MESSAGE.
[[noreturn]] void refuse_message(const std::string &reason);

} // namespace gpumem::share
