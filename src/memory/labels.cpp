#include "memory/labels.h"

#include <string_view>

namespace gpumem {
namespace {

constexpr size_t longest_interned = 256;
constexpr size_t most_places_tried = 8;

// Open addressing. A place is filled once, and no text is ever given back.
std::array<std::atomic<const char *>, 8192> interned_labels{};
std::array<char, 256 * kibibyte> label_texts{};
std::atomic<size_t> label_bytes_used{0};

/// Null if there is no room.
const char *store_label(std::string_view label) noexcept {
    size_t begin = label_bytes_used.load(std::memory_order_relaxed);
    do {
        if (label.size() >= label_texts.size() - begin) {
            return nullptr;
        }
    } while (!label_bytes_used.compare_exchange_weak(begin, begin + label.size() + 1,
                                                     std::memory_order_relaxed));
    label.copy(&label_texts[begin], label.size());
    return &label_texts[begin];
}

const char *find_or_store_label(const char *label) noexcept {
    const std::string_view wanted(label, strnlen(label, longest_interned + 1));
    if (wanted.size() > longest_interned) {
        return nullptr;
    }
    const size_t hash = std::hash<std::string_view>()(wanted);
    for (size_t step = 0; step < most_places_tried; ++step) {
        std::atomic<const char *> &place = interned_labels[(hash + step) % interned_labels.size()];
        const char *known = place.load(std::memory_order_acquire);
        if (known == nullptr) {
            const char *copy = store_label(wanted);
            if (copy != nullptr) { // If another thread was first, the copy serves this once.
                place.compare_exchange_strong(known, copy, std::memory_order_release,
                                              std::memory_order_relaxed);
            }
            return copy;
        }
        if (std::strcmp(known, label) == 0) {
            return known;
        }
    }
    return nullptr;
}

} // namespace

const char *intern_label_by_text(const char *label) noexcept {
    const char *copy = find_or_store_label(label);
    if (copy != nullptr) {
        recent_label(label).store(copy, std::memory_order_release);
    }
    return copy;
}

} // namespace gpumem
