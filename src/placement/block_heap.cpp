#include "placement/block_heap.h"

#include <algorithm>
#include <utility>

namespace gpumem {
namespace {

using State = Block::State;

/// How many blocks of a size class are compared. More would fit tighter, and take longer.
constexpr int most_probes = 4;

void link(Block *first, Block *second) noexcept {
    first->after = second;
    second->before = first;
}

bool fits(const Block &hole, uint64_t size, uint64_t alignment) noexcept {
    return align_up(hole.address, alignment) + size <= hole.range().end;
}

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

Block *BlockHeap::allocate(uint64_t size, uint64_t alignment) {
    Block *hole = find_hole(size, alignment);
    return hole == nullptr ? nullptr : allocate_in(hole, size, alignment);
}

Block *BlockHeap::allocate_in(Block *hole, uint64_t size, uint64_t alignment) {
    if (!fits(*hole, size, alignment)) {
        return nullptr;
    }
    reserve_records(2);
    unlist(hole);
    Block *block = hole;
    if (const uint64_t padding = align_up(hole->address, alignment) - hole->address; padding != 0) {
        block = split(hole, padding);
        list(hole);
    }
    if (block->size != size) {
        list(split(block, size));
    }
    block->state = State::used;
    return block;
}

Block *BlockHeap::free(Block *block) noexcept {
    if (block->after->state == State::free) {
        unlist(block->after);
        absorb_next(block);
    }
    if (block->before->state == State::free) {
        block = block->before;
        unlist(block);
        absorb_next(block);
    }
    list(block);
    return block;
}

Block *BlockHeap::add_span(Range range, Joins joins) {
    reserve_records(3);
    auto start_entry = make_entry(range.begin);
    auto end_entry = make_entry(range.end);
    Block *block = take_record(range, State::used);

    if (auto joined = joining_span_ends_.extract(range.begin)) {
        link(joined.mapped()->before, block);
        give_record(joined.mapped());
    } else {
        start_entry.mapped() = take_record({range.begin, range.begin}, State::edge);
        link(start_entry.mapped(), block);
        span_starts_.insert(std::move(start_entry));
    }

    auto joined = joins == Joins::neighbours ? span_starts_.extract(range.end) : Edges::node_type();
    if (joined) {
        link(block, joined.mapped()->after);
        give_record(joined.mapped());
    } else {
        end_entry.mapped() = take_record({range.end, range.end}, State::edge);
        link(block, end_entry.mapped());
        if (joins == Joins::neighbours) {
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

Block *BlockHeap::hole_ending_at(uint64_t address) const noexcept {
    const auto end = joining_span_ends_.find(address);
    if (end == joining_span_ends_.end() || end->second->before->state != State::free) {
        return nullptr;
    }
    return end->second->before;
}

uint32_t BlockHeap::first_filled_list(uint32_t from) const noexcept {
    uint32_t level = from / classes;
    uint32_t filled = filled_classes_[level] & (~0U << (from % classes));
    if (filled == 0) {
        const uint64_t higher = filled_levels_ & (~uint64_t{1} << level);
        if (higher == 0) {
            return no_list;
        }
        level = static_cast<uint32_t>(std::countr_zero(higher));
        filled = filled_classes_[level];
    }
    return level * classes + static_cast<uint32_t>(std::countr_zero(filled));
}

inline Block *BlockHeap::find_hole(uint64_t size, uint64_t alignment) const noexcept {
    // A block in the request's own class may be too small, but is the tightest fit if it is not.
    int probes = most_probes;
    for (Block *hole = lists_[list_of(size)]; hole != nullptr && probes-- > 0;
         hole = hole->next_in_list) {
        if (fits(*hole, size, alignment)) {
            return hole;
        }
    }
    const uint64_t padded = size + std::max(alignment, granule) - granule;
    const uint32_t larger = first_filled_list(list_of(padded) + 1);
    return larger == no_list ? nullptr : lists_[larger];
}

inline void BlockHeap::list(Block *block) noexcept {
    const uint32_t list = list_of(block->size);
    block->state = State::free;
    block->previous_in_list = nullptr;
    block->next_in_list = std::exchange(lists_[list], block);
    if (block->next_in_list != nullptr) {
        block->next_in_list->previous_in_list = block;
    }
    filled_classes_[list / classes] |= 1U << (list % classes);
    filled_levels_ |= uint64_t{1} << (list / classes);
}

inline void BlockHeap::unlist(Block *block) noexcept {
    if (block->next_in_list != nullptr) {
        block->next_in_list->previous_in_list = block->previous_in_list;
    }
    if (block->previous_in_list != nullptr) {
        block->previous_in_list->next_in_list = block->next_in_list;
        return;
    }
    const uint32_t list = list_of(block->size);
    lists_[list] = block->next_in_list;
    if (lists_[list] == nullptr) {
        filled_classes_[list / classes] &= ~(1U << (list % classes));
        if (filled_classes_[list / classes] == 0) {
            filled_levels_ &= ~(uint64_t{1} << (list / classes));
        }
    }
}

/// Cuts an unlisted block in two, and returns the second part, also unlisted.
inline Block *BlockHeap::split(Block *block, uint64_t first_size) noexcept {
    Block *second = take_record({block->address + first_size, block->range().end}, State::used);
    block->size = first_size;
    link(second, block->after);
    link(block, second);
    return second;
}

inline void BlockHeap::absorb_next(Block *block) noexcept {
    Block *next = block->after;
    block->size += next->size;
    link(block, next->after);
    give_record(next);
}

inline void BlockHeap::reserve_records(uint32_t count) {
    if (spare_count_ < count) [[unlikely]] {
        add_records();
    }
}

void BlockHeap::add_records() {
    // Small at first, since every stream has heaps of its own.
    const size_t count = size_t{32} << std::min<size_t>(record_chunks_.size(), 10);
    std::vector<Block> &chunk = record_chunks_.emplace_back(count);
    std::for_each(chunk.rbegin(), chunk.rend(), [this](Block &record) { give_record(&record); });
}

inline Block *BlockHeap::take_record(Range range, State state) noexcept {
    Block *record = std::exchange(spare_records_, spare_records_->next_in_list);
    --spare_count_;
    record->address = range.begin;
    record->size = range.size();
    record->state = state;
    return record;
}

inline void BlockHeap::give_record(Block *record) noexcept {
    record->next_in_list = std::exchange(spare_records_, record);
    ++spare_count_;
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
        require(!span_starts_.contains(address), "unjoined spans");
    }
    for (uint32_t list = 0; list < no_list; ++list) {
        require((lists_[list] != nullptr) == (first_filled_list(list) == list), "the bitmaps");
        const Block *previous = nullptr;
        for (const Block *hole = lists_[list]; hole != nullptr; hole = hole->next_in_list) {
            require(hole->state == State::free && list_of(hole->size) == list, "a size class");
            require(hole->previous_in_list == std::exchange(previous, hole), "a list's links");
            --holes;
        }
    }
    require(holes == 0, "the lists and the spans hold different holes");
}

} // namespace gpumem
