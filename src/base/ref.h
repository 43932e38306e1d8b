// Counted references to the objects behind handles.
#pragma once

#include "base/spin_lock.h"
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

namespace gpumem {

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
    std::atomic<ArenaLock *> guard{nullptr};
    uint32_t index = 0;
};

/// Whole cache lines, so that two threads' objects never share one.
template <typename T>
struct alignas(64) Slot : SlotHeader {
    alignas(T) std::array<std::byte, sizeof(T)> storage;

    T *object() noexcept { return std::launder(reinterpret_cast<T *>(storage.data())); }
};

/// For an object that was made by `make_ref`: it starts within its slot's first cache line.
template <typename T>
const SlotHeader *slot_holding(const T &object) noexcept {
    static_assert(sizeof(SlotHeader) < 64 && alignof(T) < 64);
    const auto *bytes = reinterpret_cast<const std::byte *>(&object);
    return reinterpret_cast<const SlotHeader *>(bytes - reinterpret_cast<uintptr_t>(bytes) % 64);
}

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

    /// A new reference to an object that is being kept alive.
    static AnyRef to(const SlotHeader *slot) noexcept {
        auto *counted =
            const_cast<SlotHeader *>(slot); // NOLINT(*-const-cast): counting is not a change
        counted->state.fetch_add(1, std::memory_order_relaxed);
        return AnyRef(counted);
    }

    explicit operator bool() const noexcept { return slot_ != nullptr; }
    const SlotHeader *slot() const noexcept { return slot_; }

    /// If so, the object has no handle either, and nobody else can come by it.
    bool is_only_reference() const noexcept {
        return (slot_->state.load(std::memory_order_acquire) & SlotHeader::count_mask) == 1;
    }

protected:
    explicit AnyRef(SlotHeader *counted) noexcept : slot_(counted) {}

    SlotHeader *slot_ = nullptr;

private:
    bool drop_is_last() const noexcept {
        return is_only_reference() ||
               (slot_->state.fetch_sub(1, std::memory_order_acq_rel) & SlotHeader::count_mask) == 1;
    }
};

template <typename T>
class HandleTable;

template <typename T>
class Ref : public AnyRef {
public:
    Ref() noexcept = default;

    /// The object in a slot that is known to hold a T.
    static T *in(const SlotHeader *slot) noexcept {
        return static_cast<Slot<T> *>(const_cast<SlotHeader *>(slot))
            ->object(); // NOLINT(*-const-cast)
    }
    static Ref to(const T &object) noexcept { return Ref(AnyRef::to(slot_holding(object))); }

    T &operator*() const noexcept { return *static_cast<Slot<T> *>(slot_)->object(); }
    T *operator->() const noexcept { return &**this; }

private:
    friend class HandleTable<T>;
    explicit Ref(SlotHeader *counted) noexcept : AnyRef(counted) {}
    explicit Ref(AnyRef untyped) noexcept : AnyRef(std::move(untyped)) {}
};

} // namespace gpumem
