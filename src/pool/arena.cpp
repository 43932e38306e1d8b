#include "pool/arena.h"

#include <utility>

namespace gpumem {

void Arena::reclaim() {
    if (reuse_ == Reuse::inheriting) {
        return;
    }
    for (const SizeClass size_class : size_classes) {
        Block *&held_back = held_back_[static_cast<int>(size_class)];
        std::unique_lock guard(lock);
        Block *unchecked = std::exchange(held_back, nullptr);
        while (unchecked != nullptr) {
            Block *block = std::exchange(unchecked, unchecked->next_in_list);
            MarkSet marks;
            bool collected = true;
            try {
                pending_.collect(block->range(), Access::write, marks);
            } catch (const std::bad_alloc &) {
                collected = false;
            }
            guard.unlock();
            const bool ended = collected && marks.have_ended();
            guard.lock();
            if (ended) {
                heap(size_class).free(block);
            } else {
                block->next_in_list = std::exchange(held_back, block);
            }
        }
    }
}

MarkSet Arena::pending_marks() {
    MarkSet marks;
    const std::lock_guard guard(lock);
    pending_.collect({0, UINT64_MAX}, Access::write, marks);
    return marks;
}

void Arena::remove_idle(SizeClass size_class, Block *hole, Range range) {
    PendingWork ended;
    pending_.move_to(ended, range);
    heap(size_class).remove(hole, range);
}

void Arena::bequeath(SizeClass size_class, Block *block, PendingWork &heir) {
    try {
        pending_.move_to(heir, block->range());
    } catch (...) {
        heap(size_class).free(block);
        throw;
    }
}

/// Returns whether the block is held back.
bool Arena::keep_pending(const Allocation &allocation, PendingWork &pending) noexcept {
    if (!pending.move_all_to(pending_) || reuse_ == Reuse::inheriting) {
        return false;
    }
    Block *block = allocation.block;
    block->label = nullptr;
    block->next_in_list = std::exchange(held_back_[static_cast<int>(allocation.size_class)], block);
    return true;
}

} // namespace gpumem
