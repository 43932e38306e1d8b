// Lasting copies of labels, which a program repeats for thousands of blocks.
#pragma once

#include "base/address_table.h"
#include "base/range.h"

#include <atomic>
#include <cstring>

namespace gpumem {

/// The copy that was last given for text at that address, or at one with the same hash.
inline std::atomic<const char *> &recent_label(const char *label) noexcept {
    constexpr int bits = 10;
    static std::array<std::atomic<const char *>, size_t{1} << bits> copies{};
    return copies[scatter(to_address(label)) >> (64 - bits)];
}

/// As `intern_label`, by the text alone.
const char *intern_label_by_text(const char *label) noexcept;

/// A copy that lasts for ever, or "" for null. It takes no lock, and for a label that comes again
/// at the same address it writes nothing. Room is bounded, since labels may never repeat: null says
/// that there is none for this one, and the caller must keep a copy of its own.
inline const char *intern_label(const char *label) noexcept {
    if (label == nullptr) {
        return "";
    }
    const char *recent = recent_label(label).load(std::memory_order_acquire);
    return recent != nullptr && std::strcmp(recent, label) == 0 ? recent
                                                                : intern_label_by_text(label);
}

} // namespace gpumem
