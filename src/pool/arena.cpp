#include "pool/arena.h"

#include "trace/writer.h"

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

Allocation Arena::allocate(SizeClass size_class, const Request &request,
                           PendingWork &inherited_work) {
    const std::lock_guard guard(lock());
    return hand_out(size_class,
                    heap(size_class).allocate_thoroughly(request.block_size(), request.alignment),
                    request, inherited_work);
}

Allocation Arena::allocate_in(SizeClass size_class, Block *hole, const Request &request,
                              PendingWork &inherited_work) {
    return hand_out(size_class,
                    heap(size_class).allocate_in(hole, request.block_size(), request.alignment),
                    request, inherited_work);
}

Allocation Arena::hand_out(SizeClass size_class, Block *block, const Request &request,
                           PendingWork &inherited_work) {
    if (block == nullptr) {
        return {};
    }
    block->owner_tag = static_cast<uint8_t>(size_class);
    return make_live(block, request, inherited_work);
}

bool Arena::resize(Block *block, uint64_t size, PendingWork &work) {
    std::unique_lock guard(lock());
    BlockHeap &heap = this->heap(static_cast<SizeClass>(block->owner_tag));
    const Range before = block->range();
    if (!heap.resize(block, align_up(size, BlockHeap::granule))) {
        return false;
    }
    try {
        if (block->range().end > before.end) {
            pending_.move_to(work, {before.end, block->range().end});
        } else if (block->range().end < before.end) {
            work.move_to(pending_, {block->range().end, before.end});
        }
    } catch (...) {
        heap.resize(block, before.size());
        throw;
    }
    add_to_live(size - std::exchange(block->requested, size), 0);
    guard.unlock();
    trace_free(*block);
    trace_allocation(*block);
    return true;
}

void Arena::hide(Block *block) noexcept {
    trace_free(*block);
    std::unique_lock guard(lock());
    add_to_live(-std::exchange(block->requested, 0), -uint64_t{std::exchange(block->counts_as, 0)});
    block->label = nullptr;
    if (handles_ == 0) {
        let_go_if_unused(guard);
    }
}

Arena::StatisticsEntry::StatisticsEntry(Arena &arena, const char *label) : arena_(arena) {
    std::list<Block> entry(1);
    entry_ = entry.begin();
    entry_->label = label;
    const std::lock_guard guard(arena.lock());
    arena.entries_.splice(arena.entries_.end(), entry);
}

Arena::StatisticsEntry::~StatisticsEntry() {
    show({});
    std::unique_lock guard(arena_.lock());
    arena_.entries_.erase(entry_);
    if (arena_.handles_ == 0) {
        arena_.let_go_if_unused(guard);
    }
}

void Arena::StatisticsEntry::show(Range range) noexcept {
    arena_.trace_free(*entry_);
    std::unique_lock guard(arena_.lock());
    const uint8_t count = range.empty() ? 0 : 1;
    entry_->address = range.begin;
    arena_.add_to_live(range.size() - std::exchange(entry_->requested, range.size()),
                       uint64_t{count} - std::exchange(entry_->counts_as, count));
    guard.unlock();
    arena_.trace_allocation(*entry_);
}

void Arena::name_stream(std::string_view name) noexcept {
    static std::atomic<uint32_t> streams_named{0};
    if (is_traced) {
        const uint32_t number = ++streams_named;
        trace_writer::name_stream(number, name);
        stream_number_ = number;
    }
}

void Arena::trace_allocation(const Block &block) const noexcept {
    if (is_traced && block.counts_as != 0) {
        trace_writer::allocate(block.address, block.requested, stream_number_, block.label);
    }
}

void Arena::trace_free(const Block &block) const noexcept {
    if (is_traced && block.counts_as != 0) {
        trace_writer::free(block.address);
    }
}

/// A broken heap ends the process. The checks are spaced so that each free pays a constant share.
void Arena::check_heaps() noexcept { // NOLINT(bugprone-exception-escape)
    if (frees_until_check_-- == 0) {
        frees_until_check_ = 32 + live_blocks() / 4;
        for (const BlockHeap &heap : heaps_) {
            heap.check_invariants();
        }
    }
}

void Arena::hold_owner() noexcept {
    held_owner_ = owner_.lock();
}

/// The arena may be gone when this returns.
void Arena::let_go_if_unused(std::unique_lock<ArenaLock> &guard) noexcept {
    if (live_blocks() == 0) {
        const std::shared_ptr<void> held_owner = std::move(held_owner_);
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

MarkSet Arena::held_back_work() {
    MarkSet marks;
    const std::lock_guard guard(lock());
    for (const Block *block : held_back_) {
        for (; block != nullptr; block = block->next_in_list) {
            pending_.collect(block->range(), Access::write, marks);
        }
    }
    return marks;
}

void Arena::take_idle(SizeClass size_class, Block *hole, Range range, MarkSet &work) {
    PendingWork taken;
    pending_.collect(range, Access::write, work);
    pending_.move_to(taken, range);
    try {
        heap(size_class).remove(hole, range);
    } catch (...) {
        taken.move_all_to(pending_);
        throw;
    }
}

Block *Arena::add_idle(SizeClass size_class, Range range, BlockHeap::Joins joins,
                       const MarkSet &work) {
    PendingWork added;
    added.declare_writes(range, work);
    Block *hole = heap(size_class).add_span(range, joins);
    added.move_all_to(pending_);
    return hole;
}

void Arena::pass_work_on(Block *block, PendingWork &inherited_work) {
    try {
        pending_.move_to(inherited_work, block->range());
    } catch (...) {
        merge(block);
        throw;
    }
}

/// Returns whether the block is held back.
bool Arena::keep_pending(Block *block, PendingWork &pending) noexcept {
    const bool has_work = pending.move_all_to(pending_);
    if (!spare_work_.has_storage() && pending.has_storage()) {
        spare_work_.take_storage_of(pending);
    }
    if (!has_work || reuse_ == Reuse::inheriting) {
        return false;
    }
    block->label = nullptr;
    block->next_in_list = std::exchange(held_back_[block->owner_tag], block);
    return true;
}

} // namespace gpumem
