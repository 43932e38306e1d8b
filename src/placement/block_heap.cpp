#include "placement/block_heap.h"

#include "base/error.h"

#include <algorithm>
#include <utility>

namespace gpumem {
namespace {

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
    Block *hole =
        find_hole_if(size, [&](const Block *each) { return fits(*each, size, alignment); });
    return hole != nullptr ? cut(hole, size, alignment) : nullptr;
}

Block *BlockHeap::allocate_in(Block *hole, uint64_t size, uint64_t alignment) {
    return fits(*hole, size, alignment) ? cut(hole, size, alignment) : nullptr;
}

void BlockHeap::prepare() {
    reserve_records(4);
    for (Edges::node_type &entry : spare_entries_) {
        if (!entry) {
            entry = Edges{{0, nullptr}}.extract(0);
        }
    }
}

Block *BlockHeap::add_span(Range range, Joins joins) {
    prepare();
    Block *block = take_record(range, State::used);

    if (const auto end = joining_span_ends_.find(range.begin);
        joins.before && end != joining_span_ends_.end()) {
        link(end->second->before, block);
        drop_edge(joining_span_ends_, end->second);
    } else {
        link(add_edge(&span_starts_, range.begin, joins.before), block);
    }

    if (const auto start = span_starts_.find(range.end);
        joins.after && start != span_starts_.end() && start->second->owner_tag != 0) {
        link(block, start->second->after);
        drop_edge(span_starts_, start->second);
    } else {
        link(block, add_edge(joins.after ? &joining_span_ends_ : nullptr, range.end, joins.after));
    }
    return free(block);
}

BlockHeap::Joins BlockHeap::remove(Block *hole, Range range) {
    prepare();
    Block *removed = hole;
    unlist(hole);
    if (range.begin != hole->address) {
        removed = split(hole, range.begin - hole->address);
        list(hole);
    }
    if (removed->size != range.size()) {
        list(split(removed, range.size()));
    }

    Joins joins = Joins::neighbours;
    if (removed->before->state == State::edge) {
        joins.before = removed->before->owner_tag != 0;
        drop_edge(span_starts_, removed->before);
    } else {
        link(removed->before, add_edge(&joining_span_ends_, range.begin, true));
    }

    if (removed->after->state == State::edge) {
        joins.after = removed->after->owner_tag != 0;
        drop_edge(joining_span_ends_, removed->after);
    } else {
        link(add_edge(&span_starts_, range.end, true), removed->after);
    }
    give_record(removed);
    return joins;
}

Block *BlockHeap::hole_ending_at(uint64_t address) const noexcept {
    const auto end = joining_span_ends_.find(address);
    return end != joining_span_ends_.end() && end->second->before->state == State::free
               ? end->second->before
               : nullptr;
}

Block *BlockHeap::hole_starting_at(uint64_t address) const noexcept {
    const auto start = span_starts_.find(address);
    return start != span_starts_.end() && start->second->owner_tag != 0 &&
                   start->second->after->state == State::free
               ? start->second->after
               : nullptr;
}

/// Enters it in `edges`, unless that is null.
Block *BlockHeap::add_edge(Edges *edges, uint64_t address, bool joins) noexcept {
    Block *edge = take_record({address, address}, State::edge);
    edge->owner_tag = joins ? 1 : 0;
    if (edges != nullptr) {
        Edges::node_type &entry = spare_entries_[spare_entries_[0] ? 0 : 1];
        entry.key() = address;
        entry.mapped() = edge;
        edges->insert(std::move(entry));
    }
    return edge;
}

void BlockHeap::drop_edge(Edges &edges, Block *edge) noexcept {
    if (Edges::node_type entry = edges.extract(edge->address)) {
        spare_entries_[spare_entries_[0] ? 1 : 0] = std::move(entry);
    }
    give_record(edge);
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
