// What every part of the simulator shares: one lock, one way to fail, and state that never dies.
#pragma once

#include <cuda.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

namespace gpumem::sim {

using Clock = std::chrono::steady_clock;
using Address = std::uintptr_t;

constexpr std::uint64_t kibibyte = 1024;
constexpr std::uint64_t mebibyte = 1024 * kibibyte;
constexpr std::uint64_t gibibyte = 1024 * mebibyte;

// Thrown inside an entry point, and returned by it.
struct Failure {
    CUresult code;
};

inline void require(bool condition, CUresult code = CUDA_ERROR_INVALID_VALUE) {
    if (!condition) {
        throw Failure{code};
    }
}

inline void require_success(CUresult code) {
    require(code == CUDA_SUCCESS, code);
}

// An entry point's output argument.
template <typename Type>
Type &output(Type *pointer) {
    require(pointer != nullptr);
    return *pointer;
}

// The one object of a type. It is never destroyed, since kernels and callers outlive `exit`.
template <typename Type>
Type &immortal() {
    static Type *const object = std::make_unique<Type>().release();
    return *object;
}

// Guards all state. It is held for the whole of an entry point, except in a wait or an `Unlocked`
// scope: after either, a reference to anything with a handle may dangle.
inline std::mutex &state_lock() {
    return immortal<std::mutex>();
}

class Unlocked {
public:
    Unlocked() { state_lock().unlock(); }
    Unlocked(const Unlocked &) = delete;
    Unlocked &operator=(const Unlocked &) = delete;
    ~Unlocked() { state_lock().lock(); }
};

// Gives up the state lock until `signal` is notified or the time has passed.
inline void await_signal(std::condition_variable &signal, Clock::duration limit) {
    std::unique_lock lock(state_lock(), std::adopt_lock);
    signal.wait_for(lock, limit);
    lock.release();
}

// Numbers are never given twice, even across resets, so a stale handle is recognised. Only a
// destroyed stream's handle is used again.
inline std::uint64_t next_serial() {
    static std::uint64_t last = 0;
    return ++last;
}

template <typename Pointer = void *>
Pointer to_pointer(Address address) {
    return reinterpret_cast<Pointer>(address); // NOLINT(performance-no-int-to-ptr)
}

inline Address to_address(const volatile void *pointer) {
    return reinterpret_cast<Address>(pointer);
}

// Handles are aligned and far from CU_STREAM_LEGACY and its like, but point at nothing.
template <typename Handle>
Handle make_handle() {
    return to_pointer<Handle>((Address{1} << 44) + next_serial() * 16);
}

template <typename Table>
auto &look_up(Table &table, const typename Table::key_type &key,
              CUresult missing = CUDA_ERROR_INVALID_HANDLE) {
    const auto found = table.find(key);
    require(found != table.end(), missing);
    return found->second;
}

// Adds to a count for as long as it lives.
class Counted {
public:
    Counted() = default;
    explicit Counted(std::uint64_t &count, std::uint64_t amount = 1)
        : count_(&count), amount_(amount) {
        count += amount;
    }
    Counted(Counted &&other) noexcept { *this = std::move(other); }
    Counted &operator=(Counted &&other) noexcept {
        std::swap(count_, other.count_);
        std::swap(amount_, other.amount_);
        return *this;
    }
    ~Counted() {
        if (count_ != nullptr) {
            *count_ -= amount_;
        }
    }

private:
    std::uint64_t *count_ = nullptr;
    std::uint64_t amount_ = 0;
};

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

} // namespace gpumem::sim
