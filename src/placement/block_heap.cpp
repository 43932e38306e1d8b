#include "placement/block_heap.h"

#include "base/error.h"

#include <algorithm>
#include <utility>

namespace gpumem {
namespace {

/// A map entry made ahead, so that inserting it later cannot fail.
std::map<uint64_t, Block *>::node_type make_entry(uint64_t address) {
    std::map<uint64_t, Block *> holder{{address, nullptr}};
    return holder.extract(address);
}

void require(bool holds, const char *what) {
    if (!holds) {
        fail(GPUMEM_ERROR_INTERNAL, "broken block heap: ", what);
    }
}

} // namespace

Block *BlockHeap::allocate_thoroughly(uint64_t size, uint64_t alignment) {
    if (Block *block = allocate(size, alignment)) {
        return block;
    }
    for (uint32_t list = first_filled_list(list_of(size)); list != no_list;
         list = first_filled_list(list + 1)) {
        for (Block *hole = lists_[list]; hole != &none_; hole = hole->next_in_list) {
            if (fits(*hole, size, alignment)) {
                return cut(hole, size, alignment);
            }
        }
    }
    return nullptr;
}

Block *BlockHeap::allocate_in(Block *hole, uint64_t size, uint64_t alignment) {
    return fits(*hole, size, alignment) ? cut(hole, size, alignment) : nullptr;
}

Block *BlockHeap::add_span(Range range, Joins joins) {
    reserve_records(3);
    auto start_entry = make_entry(range.begin);
    auto end_entry = make_entry(range.end);
    Block *block = take_record(range, State::used);

    const bool may_join = joins == Joins::neighbours;
    if (auto joined = may_join ? joining_span_ends_.extract(range.begin) : Edges::node_type()) {
        link(joined.mapped()->before, block);
        give_record(joined.mapped());
    } else {
        start_entry.mapped() = take_record({range.begin, range.begin}, State::edge);
        link(start_entry.mapped(), block);
        span_starts_.insert(std::move(start_entry));
    }

    if (auto joined = may_join ? span_starts_.extract(range.end) : Edges::node_type()) {
        link(block, joined.mapped()->after);
        give_record(joined.mapped());
    } else {
        end_entry.mapped() = take_record({range.end, range.end}, State::edge);
        link(block, end_entry.mapped());
        if (may_join) {
            joining_span_ends_.insert(std::move(end_entry));
        }
    }
    return free(block);
}

void BlockHeap::remove(Block *hole, Range range) {
    reserve_records(4);
    auto end_entry = make_entry(range.begin);
    auto start_entry = make_entry(range.end);
    Block *removed = hole;
    unlist(hole);
    if (range.begin != hole->address) {
        removed = split(hole, range.begin - hole->address);
        list(hole);
    }
    if (removed->size != range.size()) {
        list(split(removed, range.size()));
    }

    if (removed->before->state == State::edge) {
        span_starts_.erase(range.begin);
        give_record(removed->before);
    } else {
        end_entry.mapped() = take_record({range.begin, range.begin}, State::edge);
        link(removed->before, end_entry.mapped());
        joining_span_ends_.insert(std::move(end_entry));
    }

    if (removed->after->state == State::edge) {
        joining_span_ends_.erase(range.end);
        give_record(removed->after);
    } else {
        start_entry.mapped() = take_record({range.end, range.end}, State::edge);
        link(start_entry.mapped(), removed->after);
        span_starts_.insert(std::move(start_entry));
    }
    give_record(removed);
}

bool BlockHeap::resize(Block *block, uint64_t size) {
    const bool has_hole = block->after->state == State::free;
    if (size > block->size + (has_hole ? block->after->size : 0)) {
        return false;
    }
    reserve_records(2); // the second lets the caller undo this without fail
    if (has_hole) {
        unlist(block->after);
        absorb_next(block);
    }
    if (block->size != size) {
        list(split(block, size));
    }
    return true;
}

void BlockHeap::add_records() {
    // Small at first, since every stream has heaps of its own.
    const size_t count = size_t{32} << std::min<size_t>(record_chunks_.size(), 10);
    std::vector<Block> &chunk = record_chunks_.emplace_back(count);
    std::for_each(chunk.rbegin(), chunk.rend(), [this](Block &record) { give_record(&record); });
}

void BlockHeap::check_invariants() const {
    size_t holes = 0;
    uint64_t previous_end = 0;
    for (const auto &[address, start] : span_starts_) {
        require(start->state == State::edge && start->address == address, "a span's start");
        require(address >= previous_end, "spans overlap");
        require(start->after->state != State::edge, "an empty span");
        const Block *block = start;
        do {
            const Block *next = block->after;
            require(next->before == block && next->address == block->range().end, "neighbours");
            require(block->state != State::free || next->state != State::free, "unmerged holes");
            require((next->size == 0) == (next->state == State::edge), "an empty block");
            holes += next->state == State::free ? 1 : 0;
            block = next;
        } while (block->state != State::edge);
        previous_end = block->address;
    }
    for (const auto &[address, end] : joining_span_ends_) {
        require(end->state == State::edge && end->address == address, "a span's end");
    }
    for (uint32_t list = 0; list < no_list; ++list) {
        require((lists_[list] != &none_) == (first_filled_list(list) == list), "the bitmaps");
        Block *const *link = &lists_[list];
        for (const Block *hole = lists_[list]; hole != &none_; hole = hole->next_in_list) {
            require(hole->state == State::free && hole->list == list && list_of(hole->size) == list,
                    "a size class");
            require(hole->link_to_it == std::exchange(link, &hole->next_in_list), "a list's links");
            --holes;
        }
    }
    require(holes == 0, "the lists and the spans hold different holes");
}

} // namespace gpumem
