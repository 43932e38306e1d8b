// Counted references to the objects behind handles.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

namespace gpumem {

class SpinLock;

/// The head of the memory that one object after another lives in. A slot is never freed, so a
/// stale handle can always be checked against it.
struct SlotHeader {
    // One word holds the generation, whether the handle is open, and the references, so that one
    // compare-and-swap both checks a handle and pins its object. An open handle is one reference.
    static constexpr int generation_shift = 32;
    static constexpr uint64_t open_bit = uint64_t{1} << 31;
    static constexpr uint64_t count_mask = open_bit - 1;

    std::atomic<uint64_t> state{0};
    union {
        void (*destroy)(SlotHeader *) noexcept; // while it holds an object
        SlotHeader *next_free = nullptr;        // while it does not
    };
    /// For HandleTable::visit_unpinned.
    std::atomic<SpinLock *> guard{nullptr};
    uint32_t index = 0;
};

/// Whole cache lines, so that two threads' objects never share one.
template <typename T>
struct alignas(64) Slot : SlotHeader {
    alignas(T) std::array<std::byte, sizeof(T)> storage;

    T *object() noexcept { return std::launder(reinterpret_cast<T *>(storage.data())); }
};

/// Keeps an object of any type alive. It lets a child hold a parent from a higher layer.
class AnyRef {
public:
    AnyRef() noexcept = default;
    AnyRef(const AnyRef &other) noexcept : slot_(other.slot_) {
        if (slot_ != nullptr) {
            slot_->state.fetch_add(1, std::memory_order_relaxed);
        }
    }
    AnyRef(AnyRef &&other) noexcept : slot_(std::exchange(other.slot_, nullptr)) {}
    AnyRef &operator=(AnyRef other) noexcept {
        std::swap(slot_, other.slot_);
        return *this;
    }
    ~AnyRef() {
        if (slot_ != nullptr && drop_is_last()) {
            slot_->destroy(slot_);
        }
    }

    explicit operator bool() const noexcept { return slot_ != nullptr; }

protected:
    explicit AnyRef(SlotHeader *counted) noexcept : slot_(counted) {}

    SlotHeader *slot_ = nullptr;

private:
    bool drop_is_last() const noexcept {
        // A count of one that is ours means that the handle is closed, so nobody can add to it.
        const auto is_one = [](uint64_t state) { return (state & SlotHeader::count_mask) == 1; };
        return is_one(slot_->state.load(std::memory_order_acquire)) ||
               is_one(slot_->state.fetch_sub(1, std::memory_order_acq_rel));
    }
};

template <typename T>
class HandleTable;

template <typename T>
class Ref : public AnyRef {
public:
    Ref() noexcept = default;

    T &operator*() const noexcept { return *static_cast<Slot<T> *>(slot_)->object(); }
    T *operator->() const noexcept { return &**this; }

private:
    friend class HandleTable<T>;
    explicit Ref(SlotHeader *counted) noexcept : AnyRef(counted) {}
};

} // namespace gpumem
