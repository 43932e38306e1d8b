// Process-wide state that is never destroyed, so that it can be used from any exit handler.
#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <utility>

namespace gpumem {

/// Declare one as a function-local static.
template <typename T>
class Immortal {
public:
    template <typename... Arguments>
    explicit Immortal(Arguments &&...arguments)
        : value_(new (storage_.data()) T(std::forward<Arguments>(arguments)...)) {}

    T &operator*() const noexcept { return *value_; }
    T *operator->() const noexcept { return value_; }

private:
    alignas(T) std::array<std::byte, sizeof(T)> storage_{};
    T *value_;
};

} // namespace gpumem
