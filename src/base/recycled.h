// Objects that are never destroyed, only handed to their next owner.
#pragma once

#include "base/spin_lock.h"

#include <memory>
#include <mutex>
#include <utility>

namespace gpumem {

/// Owns a T whose address stays valid for ever, so that a thread that has fallen behind can still
/// look at it, and find out that it is too late. The next owner gets it as the last one left it.
template <typename T>
class Recycled {
public:
    Recycled() {
        if (const std::lock_guard guard(lock); first_spare != nullptr) {
            node_ = std::exchange(first_spare, first_spare->next_spare);
        }
        if (node_ == nullptr) {
            node_ = std::make_unique<Node>().release();
        }
    }
    Recycled(const Recycled &) = delete;
    Recycled &operator=(const Recycled &) = delete;
    ~Recycled() {
        const std::lock_guard guard(lock);
        node_->next_spare = std::exchange(first_spare, node_);
    }

    T &operator*() const noexcept { return node_->value; }
    T *operator->() const noexcept { return &node_->value; }

private:
    struct alignas(64) Node {
        T value;
        Node *next_spare = nullptr;
    };

    static inline SpinLock<LockRank::leaf> lock;
    static inline Node *first_spare = nullptr;

    Node *node_ = nullptr;
};

} // namespace gpumem
