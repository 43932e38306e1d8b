// A vector that holds its first few elements inline.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <type_traits>

namespace gpumem {

/// For the short lists on the submission path, which should not touch the heap.
template <typename T, uint32_t InlineCount>
class SmallVector {
public:
    SmallVector() noexcept {} // NOLINT(modernize-use-equals-default): `= default` would zero it
    SmallVector(const SmallVector &other) {
        for (const T &element : other) {
            push_back(element);
        }
    }
    SmallVector &operator=(const SmallVector &) = delete;
    ~SmallVector() = default;

    T *begin() noexcept { return data_; }
    T *end() noexcept { return data_ + size_; }
    const T *begin() const noexcept { return data_; }
    const T *end() const noexcept { return data_ + size_; }
    T &operator[](size_t index) noexcept { return data_[index]; }
    size_t size() const noexcept { return size_; }
    bool empty() const noexcept { return size_ == 0; }

    void push_back(T element) {
        reserve(size_ + 1);
        data_[size_++] = std::move(element);
    }

    void reserve(uint32_t count) {
        if (count > capacity_) [[unlikely]] {
            grow(std::max(count, capacity_ * 2));
        }
    }

    template <typename Predicate>
    void erase_if(Predicate &&predicate) noexcept {
        static_assert(std::is_trivially_destructible_v<T>);
        size_ = static_cast<uint32_t>(std::remove_if(begin(), end(), predicate) - begin());
    }

    bool operator==(const SmallVector &other) const noexcept {
        return std::equal(begin(), end(), other.begin(), other.end());
    }

private:
    using Spilled = T[]; // NOLINT(modernize-avoid-c-arrays)

    [[gnu::noinline]] void grow(uint32_t capacity) {
        auto larger = std::make_unique<Spilled>(capacity);
        std::move(begin(), end(), larger.get());
        spilled_ = std::move(larger);
        data_ = spilled_.get();
        capacity_ = capacity;
    }

    std::array<T, InlineCount> inline_;
    T *data_ = inline_.data();
    uint32_t size_ = 0;
    uint32_t capacity_ = InlineCount;
    std::unique_ptr<Spilled> spilled_;
};

} // namespace gpumem
