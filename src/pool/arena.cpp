#include "pool/arena.h"

#include "order/timeline.h"
#include "trace/writer.h"

#include <utility>

namespace gpumem {

void Arena::open(Timeline *timeline) noexcept {
    const std::lock_guard guard(lock());
    timeline_ = timeline;
    has_untracked_holes_ = timeline == nullptr;
}

void Arena::close() noexcept {
    const std::lock_guard guard(lock());
    timeline_ = nullptr;
    news_.has_closed = true;
    shared_.with_news.post(news_link_);
}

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

void Arena::open_shortcut(uint64_t context_handle) noexcept {
    handles_ += std::exchange(shortcut_->context_handle, context_handle) == 0 ? 1 : 0;
    shortcut_->arena = this;
}

void Arena::close_shortcut(uint64_t context_handle) noexcept {
    std::unique_lock guard(lock());
    if (shortcut_->context_handle == context_handle) {
        shortcut_->context_handle = 0;
        if (--handles_ == 0) {
            let_go_if_unused(guard);
        }
    }
}

Allocation Arena::allocate(const Request &request, PendingWork &inherited_work, bool in_shortage) {
    const std::lock_guard guard(lock());
    for (const SizeClass size_class : request.usable_classes(in_shortage)) {
        if (Block *block =
                heap(size_class).allocate_thoroughly(request.block_size(), request.alignment)) {
            return hand_out(size_class, block, request, inherited_work);
        }
    }
    return {};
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
    BlockHeap &heap = this->heap(class_of(*block));
    const Range before = block->range();
    // The block of a freed stream stays in its arena when that passes to a raw stream.
    if ((has_untracked_holes_ && size > before.size()) ||
        !heap.resize(block, align_up(size, BlockHeap::granule))) {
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
    change_live(size - std::exchange(block->requested, size), 0);
    guard.unlock();
    trace_free(*block);
    trace_allocation(*block);
    return true;
}

void Arena::hide(Block *block) noexcept {
    trace_free(*block);
    std::unique_lock guard(lock());
    change_live(-std::exchange(block->requested, 0), -uint64_t{std::exchange(block->counts_as, 0)});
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
    arena_.change_live(range.size() - std::exchange(entry_->requested, range.size()),
                       uint64_t{count} - std::exchange(entry_->counts_as, count));
    guard.unlock();
    arena_.trace_allocation(*entry_);
}

Arena::InnerHeap::InnerHeap(Arena &arena) : arena_(arena) {
    std::list<BlockHeap> heap(1);
    heap_ = heap.begin();
    const std::lock_guard guard(arena.lock());
    arena.inner_heaps_.splice(arena.inner_heaps_.end(), heap);
}

Arena::InnerHeap::~InnerHeap() {
    std::list<BlockHeap> heap; // goes after the lock
    std::unique_lock guard(arena_.lock());
    heap.splice(heap.end(), arena_.inner_heaps_, heap_);
    if (arena_.handles_ == 0) {
        arena_.let_go_if_unused(guard);
    }
}

void Arena::name_stream(std::string_view name) noexcept {
    static std::atomic<uint32_t> streams_named{0};
    if (is_traced_) {
        const uint32_t number = ++streams_named;
        trace_writer::name_stream(number, name);
        stream_number_ = number;
    }
}

void Arena::trace_allocation(const Block &block) const noexcept {
    if (is_traced_ && block.counts_as != 0) {
        trace_writer::allocate(block.address, block.requested, stream_number_, block.label);
    }
}

void Arena::trace_free(const Block &block) const noexcept {
    if (is_traced_ && block.counts_as != 0) {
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
    held_owner_ = owner();
}

/// The arena may be gone when this returns.
void Arena::let_go_if_unused(std::unique_lock<ArenaLock> &guard) noexcept {
    if (live_blocks() == 0) {
        const std::shared_ptr<void> held_owner = std::move(held_owner_);
        guard.unlock();
    }
}

MarkSet Arena::pending_marks() {
    MarkSet marks;
    const std::lock_guard guard(lock());
    pending_.collect({0, UINT64_MAX}, Access::write, marks);
    return marks;
}

MarkSet Arena::last_marks() {
    MarkSet marks;
    const std::lock_guard guard(lock());
    if (timeline_ != nullptr) {
        marks.add(timeline_->tail());
    } else {
        pending_.collect({0, UINT64_MAX}, Access::write, marks);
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
    owned_bytes_ -= range.size();
}

Block *Arena::add_idle(SizeClass size_class, Range range, BlockHeap::Joins joins,
                       const MarkSet &work) {
    PendingWork added;
    added.declare_writes(range, work);
    Block *hole = heap(size_class).add_span(range, joins);
    added.move_all_to(pending_);
    owned_bytes_ += range.size();
    return hole;
}

Block *Arena::give_idle(SizeClass size_class, Block *hole, Range range, Heap to,
                        const MarkSet &more_work) {
    BlockHeap &source = heap(size_class);
    BlockHeap &destination = to.arena.heap(to.size_class);
    source.prepare();
    destination.prepare();
    PendingWork work;
    pending_.move_to(work, range);
    try {
        work.declare_writes(range, more_work);
    } catch (...) {
        work.move_all_to(pending_);
        throw;
    }
    work.move_all_to(to.arena.pending_);
    owned_bytes_ -= range.size();
    to.arena.owned_bytes_ += range.size();
    return destination.add_span(range, source.remove(hole, range));
}

Block *Arena::set_aside(SizeClass size_class, Block *hole) {
    Block *block = heap(size_class).allocate_in(hole, hole->size, BlockHeap::granule);
    block->owner_tag = static_cast<uint8_t>(size_class);
    block->label = nullptr;
    return block;
}

Arena::News Arena::take_news() noexcept {
    news_link_.unmark();
    return std::exchange(news_, {});
}

void Arena::hold_back(Block *block) noexcept {
    block->label = nullptr;
    block->next_in_list = std::exchange(news_.held_back, block);
    shared_.with_news.post(news_link_);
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
    const bool must_wait = reuse_ == Reuse::holding_back && !pending.is_ordered_on(timeline_);
    if (timeline_ != nullptr) {
        // The stream will want the whole block again, so no part of it should look idle to others.
        pending.spread_over({block->address, block->address + block->requested});
    }
    pending.move_all_to(pending_);
    if (!spare_work_.has_storage() && pending.has_storage()) {
        spare_work_.take_storage_of(pending);
    }
    if (must_wait) {
        hold_back(block);
    }
    return must_wait;
}

} // namespace gpumem
