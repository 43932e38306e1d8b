// Lasting copies of pointers' labels, which a program repeats for thousands of blocks.
#pragma once

namespace gpumem {

/// As `intern_label`, for a label that is not null.
const char *intern_given_label(const char *label) noexcept;

/// A copy that lasts for ever, or "" for null. It takes no lock, and for a known label writes
/// nothing. Room is bounded, since labels may never repeat: null says that there is none for this
/// one, and the caller must keep a copy of its own.
inline const char *intern_label(const char *label) noexcept {
    return label == nullptr ? "" : intern_given_label(label);
}

} // namespace gpumem
