#include "model/memory.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace gpumem::testing::model {

Storage::Storage(std::shared_ptr<Account> owner, std::uint32_t memory_kind, std::size_t size)
    : account(std::move(owner)), kind(memory_kind) {
    resize(size);
}

void Storage::resize(std::size_t size) {
    bytes.resize(size);
    defined.resize(size);
    count_as(size, size);
}

void Storage::count_as(std::uint64_t least, std::uint64_t most) {
    if (account) {
        account->least_live_bytes.at(kind) += least - std::exchange(least_counted_, least);
        account->most_live_bytes.at(kind) += most - std::exchange(most_counted_, most);
    }
}

Span new_span(std::shared_ptr<Account> account, std::uint32_t kind, std::size_t size) {
    return {std::make_shared<Storage>(std::move(account), kind, size), 0, size};
}

bool Span::overlaps(const Span &other) const {
    return storage == other.storage && offset < other.offset + other.size &&
           other.offset < offset + size;
}

void Span::forget() const {
    std::fill_n(defined(), size, std::uint8_t{0});
}

void Span::store(const std::uint8_t *source) const {
    std::copy_n(source, size, bytes());
    std::fill_n(defined(), size, std::uint8_t{1});
}

void Span::copy_from(const Span &source) const {
    std::copy_n(source.bytes(), size, bytes());
    std::copy_n(source.defined(), size, defined());
}

void Span::fill(std::uint64_t pattern, std::size_t pattern_size) const {
    if (size == 0) {
        return;
    }
    std::memcpy(bytes(), &pattern, pattern_size);
    for (std::size_t done = pattern_size; done < size; done *= 2) {
        std::memcpy(bytes() + done, bytes(), std::min(done, size - done));
    }
    std::memset(defined(), 1, size);
}

void Span::add_to_words(std::uint32_t amount) const {
    constexpr std::uint32_t all_defined = 0x01010101;
    std::uint8_t *const values = bytes();
    std::uint8_t *const masks = defined();
    for (std::size_t at = 0; at < size; at += sizeof amount) {
        std::uint32_t word = 0;
        std::memcpy(&word, masks + at, sizeof word);
        if (word != all_defined) {
            std::memset(masks + at, 0, sizeof word);
        }
        std::memcpy(&word, values + at, sizeof word);
        word += amount;
        std::memcpy(values + at, &word, sizeof word);
    }
}

std::string Span::compare(const std::uint8_t *actual) const {
    const std::uint8_t *const end = defined() + size;
    const auto next = [end](const std::uint8_t *from, int mask) {
        const void *found = from == end ? nullptr : std::memchr(from, mask, end - from);
        return found != nullptr ? static_cast<const std::uint8_t *>(found) : end;
    };
    for (std::size_t start = 0; start < size;) {
        const std::size_t gap = next(defined() + start, 0) - defined();
        if (std::memcmp(actual + start, bytes() + start, gap - start) != 0) {
            const auto [got, wanted] = std::mismatch(actual + start, actual + gap, bytes() + start);
            return "byte " + std::to_string(got - actual) + " of " + std::to_string(size) + " is " +
                   std::to_string(*got) + ", and the model has " + std::to_string(*wanted) +
                   " (memory kind " + std::to_string(storage->kind) + ")";
        }
        start = next(defined() + gap, 1) - defined();
        part(gap, start - gap).store(actual + gap);
    }
    return "";
}

} // namespace gpumem::testing::model
