// Places blocks in address ranges in constant time. It never touches the memory that it manages.
#pragma once

#include "base/range.h"

#include <array>
#include <bit>
#include <map>
#include <memory>
#include <utility>
#include <vector>

namespace gpumem {

/// The record of one used or free stretch of addresses, in one cache line.
struct alignas(64) Block {
    enum class State : uint8_t {
        used,
        free,
        edge // an empty record at each end of a span, so that every block has two neighbours
    };

    uint64_t address;
    uint64_t size;
    Block *before; // neighbours by address
    Block *after;
    union {
        Block **link_to_it; // while free: the pointer to it in the list of its size class
        uint64_t requested; // while used: the size that the user asked for
    };
    Block *next_in_list; // while free: in its size class; while used: in any list of its owner's
    const char *label;   // while used: null if the block is left out of snapshots
    State state;
    uint8_t
        owner_tag; // while used: which of the owner's heaps it lies in; of an edge: 1 if it joins
    uint8_t counts_as; // while used: 1 if the statistics count it, else 0
    uint16_t list;     // while free: the index of its size class

    Range range() const noexcept { return {address, address + size}; }
    bool is_at_an_edge() const noexcept {
        return before->state == State::edge || after->state == State::edge;
    }
    bool fills_its_span() const noexcept {
        return before->state == State::edge && after->state == State::edge;
    }
};

/// Segregated fit: free blocks are listed by size class, 32 classes to each power of two, and two
/// levels of bitmaps find the first class that is not empty. Neighbours merge at each free.
/// An operation that throws for want of host memory has changed nothing.
class BlockHeap {
public:
    /// All addresses and sizes are multiples of this.
    static constexpr uint64_t granule = 256;
    /// Spans, and a request's size plus its alignment, must be smaller than this.
    static constexpr uint64_t size_limit = uint64_t{1} << 47;

    /// On which of its sides a span may merge with another. Two slabs must never become one span.
    struct Joins {
        bool before;
        bool after;

        bool operator==(const Joins &) const = default;
        static const Joins never;
        static const Joins neighbours;
    };

    BlockHeap() noexcept {
        lists_.fill(&none_);
        filled_classes_[levels] = 1;
    }
    BlockHeap(const BlockHeap &) = delete;
    BlockHeap &operator=(const BlockHeap &) = delete;
    ~BlockHeap() = default;

    /// In constant time. It can return null though a hole fits, if that hole barely fits.
    /// `alignment` is a power of two, and at least the granule.
    Block *allocate(uint64_t size, uint64_t alignment);

    /// Null only if nothing fits. It walks the size classes that `allocate` cannot be sure of.
    Block *allocate_thoroughly(uint64_t size, uint64_t alignment);

    /// Allocates from the start of one free block. Null if that is too small.
    Block *allocate_in(Block *hole, uint64_t size, uint64_t alignment);

    /// Returns the free block that it has become part of.
    Block *free(Block *block) noexcept;

    /// Adds free addresses, and returns the free block that holds them.
    Block *add_span(Range range, Joins joins);

    /// Takes a part of a free block out of the heap. Returns how it may join in another heap.
    Joins remove(Block *hole, Range range);

    /// Gets the host memory for the next `add_span` or `remove`, which then cannot fail.
    void prepare();

    /// The free block on that side of a span's edge at `address`, if the edge may join. Else null.
    Block *hole_ending_at(uint64_t address) const noexcept;
    Block *hole_starting_at(uint64_t address) const noexcept;

    /// Makes a used block larger, if the hole after it allows, or smaller.
    bool resize(Block *block, uint64_t size);

    // The visitors of these three must not change the heap.

    /// The first free block of at least `size` bytes that `is_wanted`, from small ones to large.
    template <typename Predicate>
    Block *find_hole_if(uint64_t size, Predicate &&is_wanted) const {
        for (uint32_t list = first_filled_list(list_of(size)); list != no_list;
             list = first_filled_list(list + 1)) {
            for (Block *hole = lists_[list]; hole != &none_; hole = hole->next_in_list) {
                if (hole->size >= size && is_wanted(hole)) {
                    return hole;
                }
            }
        }
        return nullptr;
    }

    /// Visits the free blocks of at least `size` bytes.
    template <typename Visitor>
    void for_each_hole(uint64_t size, Visitor &&visit) const {
        find_hole_if(size, [&](Block *hole) { return visit(hole), false; });
    }

    /// Visits the free blocks from large ones to small, for as long as `visit` returns true.
    template <typename Visitor>
    void visit_largest_holes(Visitor &&visit) const {
        for (uint64_t filled = filled_levels_ ^ (uint64_t{1} << levels); filled != 0;
             filled ^= std::bit_floor(filled)) {
            const auto level = static_cast<uint32_t>(std::bit_width(filled)) - 1;
            for (uint32_t here = filled_classes_[level]; here != 0; here ^= std::bit_floor(here)) {
                for (Block *hole = lists_[level * classes + std::bit_width(here) - 1];
                     hole != &none_; hole = hole->next_in_list) {
                    if (!visit(hole)) {
                        return;
                    }
                }
            }
        }
    }

    /// Visits the used blocks in the order of their addresses.
    template <typename Visitor>
    void for_each_used(Visitor &&visit) const {
        for (const auto &span : span_starts_) {
            for (Block *block = span.second->after; block->state != Block::State::edge;
                 block = block->after) {
                if (block->state == Block::State::used) {
                    visit(*block);
                }
            }
        }
    }

    /// Throws INTERNAL if the records contradict each other.
    void check_invariants() const;

private:
    static constexpr uint32_t class_bits = 5;
    static constexpr uint32_t classes = 1U << class_bits;
    static constexpr uint32_t levels = 36;
    static constexpr uint32_t no_list = levels * classes;

    using State = Block::State;
    using Edges = std::map<uint64_t, Block *>;

    static uint32_t list_of(uint64_t size) noexcept {
        const uint64_t granules = size / granule;
        const auto shift =
            static_cast<uint32_t>(std::bit_width(granules | classes)) - class_bits - 1;
        return shift * classes + static_cast<uint32_t>(granules >> shift);
    }
    static bool fits(const Block &hole, uint64_t size, uint64_t alignment) noexcept {
        return padding_of(hole, alignment) + size <= hole.size;
    }
    static uint64_t padding_of(const Block &hole, uint64_t alignment) noexcept {
        return alignment == granule ? 0 : align_up(hole.address, alignment) - hole.address;
    }
    static void link(Block *first, Block *second) noexcept {
        first->after = second;
        second->before = first;
    }
    uint32_t first_filled_list(uint32_t from) const noexcept;
    Block *find_hole(uint64_t size, uint64_t alignment) const noexcept;

    Block *cut(Block *hole, uint64_t size, uint64_t alignment);
    void list(Block *block) noexcept;
    void unlist(Block *block) noexcept;
    Block *split(Block *block, uint64_t first_size) noexcept;
    void absorb_next(Block *block) noexcept;

    Block *add_edge(Edges *edges, uint64_t address, bool joins) noexcept;
    void drop_edge(Edges &edges, Block *edge) noexcept;

    void reserve_records(uint32_t count);
    void add_records();
    Block *take_record(Range range, Block::State state) noexcept;
    void give_record(Block *record) noexcept;

    uint64_t filled_levels_ = uint64_t{1} << levels;
    Block *spare_records_ = nullptr;
    uint32_t spare_count_ = 0;
    std::array<uint32_t, levels + 1> filled_classes_{};
    std::array<Block *, no_list + 1> lists_;
    /// Ends every list. With it, and with `link_to_it`, list operations have no branches: which way
    /// those would go is a coin toss, and one wrong guess costs as much as fifty instructions.
    Block none_{};

    Edges span_starts_;
    Edges joining_span_ends_;
    std::array<Edges::node_type, 2> spare_entries_;
    std::vector<std::vector<Block>> record_chunks_;
};

inline constexpr BlockHeap::Joins BlockHeap::Joins::never{false, false};
inline constexpr BlockHeap::Joins BlockHeap::Joins::neighbours{true, true};

// The usual allocate and free are inline: the calls would be a fifth of their cost.

inline Block *BlockHeap::allocate(uint64_t size, uint64_t alignment) {
    // Room for padding is sought only if the tightest hole needs some and has none.
    Block *hole = find_hole(size, granule);
    if (alignment != granule && !fits(*hole, size, alignment)) [[unlikely]] {
        hole = find_hole(size, alignment);
    }
    return hole == &none_ ? nullptr : cut(hole, size, alignment);
}

inline Block *BlockHeap::cut(Block *hole, uint64_t size, uint64_t alignment) {
    reserve_records(2);
    unlist(hole);
    Block *block = hole;
    if (const uint64_t padding = padding_of(*hole, alignment); padding != 0) {
        block = split(hole, padding);
        list(hole);
    }
    if (block->size != size) {
        list(split(block, size));
    }
    block->state = State::used;
    return block;
}

inline Block *BlockHeap::free(Block *block) noexcept {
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

inline uint32_t BlockHeap::first_filled_list(uint32_t from) const noexcept {
    const uint32_t level = from / classes;
    const uint32_t here = filled_classes_[level] & (~0U << (from % classes));
    // The level past the last is always marked filled, with `no_list` as its one class.
    const uint32_t lowest = level + (here == 0 ? 1 : 0);
    const uint32_t found =
        lowest + static_cast<uint32_t>(__builtin_ctzll(filled_levels_ >> lowest));
    const uint32_t filled = here | (filled_classes_[found] & -static_cast<uint32_t>(here == 0));
    return found * classes + static_cast<uint32_t>(__builtin_ctz(filled));
}

inline Block *BlockHeap::find_hole(uint64_t size, uint64_t alignment) const noexcept {
    // A block in the request's own class may be too small, but is the tightest fit if it is not.
    const uint32_t own = list_of(size + alignment - granule);
    return lists_[first_filled_list(own + (fits(*lists_[own], size, alignment) ? 0 : 1))];
}

inline void BlockHeap::list(Block *block) noexcept {
    const uint32_t list = list_of(block->size);
    block->state = State::free;
    block->list = static_cast<uint16_t>(list);
    block->link_to_it = &lists_[list];
    block->next_in_list = std::exchange(lists_[list], block);
    block->next_in_list->link_to_it = &block->next_in_list;
    filled_classes_[list / classes] |= 1U << (list % classes);
    filled_levels_ |= uint64_t{1} << (list / classes);
}

inline void BlockHeap::unlist(Block *block) noexcept {
    const uint32_t list = block->list;
    block->next_in_list->link_to_it = block->link_to_it;
    *block->link_to_it = block->next_in_list;
    uint32_t &filled = filled_classes_[list / classes];
    filled ^= static_cast<uint32_t>(lists_[list] == &none_) << (list % classes);
    filled_levels_ ^= static_cast<uint64_t>(filled == 0) << (list / classes);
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

} // namespace gpumem
