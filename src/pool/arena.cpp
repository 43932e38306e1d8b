#include "pool/arena.h"

#include <utility>

namespace gpumem {

void Arena::add_handle() noexcept {
    const std::lock_guard guard(lock());
    ++handles_;
}

void Arena::remove_handle() noexcept {
    std::unique_lock guard(lock());
    if (--handles_ == 0) {
        let_go_if_unused(guard);
    }
}

Allocation Arena::allocate(SizeClass size_class, const Request &request, PendingWork &heir) {
    const std::lock_guard guard(lock());
    Block *block = heap(size_class).allocate_thoroughly(request.block_size(), request.alignment);
    return block == nullptr ? Allocation() : hand_out(size_class, block, request, heir);
}

void Arena::hold_owner() noexcept {
    keeper_ = owner_.lock();
}

/// The arena may be gone when this returns.
void Arena::let_go_if_unused(std::unique_lock<SpinLock> &guard) noexcept {
    if (live_blocks() == 0) {
        const std::shared_ptr<void> keeper = std::move(keeper_);
        guard.unlock();
    }
}

void Arena::reclaim() {
    if (reuse_ == Reuse::inheriting) {
        return;
    }
    for (const SizeClass size_class : size_classes) {
        Block *&held_back = held_back_[static_cast<int>(size_class)];
        std::unique_lock guard(lock());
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
                merge(block);
            } else {
                block->next_in_list = std::exchange(held_back, block);
            }
        }
    }
}

MarkSet Arena::pending_marks() {
    MarkSet marks;
    const std::lock_guard guard(lock());
    pending_.collect({0, UINT64_MAX}, Access::write, marks);
    return marks;
}

void Arena::remove_idle(SizeClass size_class, Block *hole, Range range) {
    pending_.forget(range);
    heap(size_class).remove(hole, range);
}

void Arena::bequeath(Block *block, PendingWork &heir) {
    try {
        pending_.move_to(heir, block->range());
    } catch (...) {
        merge(block);
        throw;
    }
}

/// Returns whether the block is held back.
bool Arena::keep_pending(Block *block, PendingWork &pending) noexcept {
    if (!pending.move_all_to(pending_) || reuse_ == Reuse::inheriting) {
        return false;
    }

    block->label = nullptr;
    block->next_in_list = std::exchange(held_back_[block->owner_tag], block);
    return true;
}

} // namespace gpumem
