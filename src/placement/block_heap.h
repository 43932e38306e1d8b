// Places blocks in address ranges in constant time. It never touches the memory that it manages.
#pragma once

#include "base/range.h"

#include <array>
#include <bit>
#include <map>
#include <memory>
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
    uint64_t size : 56;
    State state : 8;
    Block *before; // neighbours by address
    Block *after;
    Block *previous_in_list; // a free block's size class
    Block *next_in_list;     // the same; the owner of a used block may link it with this

    // For the owner of a used block.
    uint64_t requested;
    const char *label;

    Range range() const noexcept { return {address, address + size}; }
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

    enum class Joins : bool { never, neighbours };

    BlockHeap() = default;
    BlockHeap(const BlockHeap &) = delete;
    BlockHeap &operator=(const BlockHeap &) = delete;
    ~BlockHeap() = default;

    /// Null if nothing fits. `alignment` is a power of two.
    Block *allocate(uint64_t size, uint64_t alignment);

    /// The same, from the start of one free block.
    Block *allocate_in(Block *hole, uint64_t size, uint64_t alignment);

    /// Returns the free block that it has become part of.
    Block *free(Block *block) noexcept;

    /// Adds free addresses, and returns the free block that holds them.
    Block *add_span(Range range, Joins joins);

    /// Takes a part of a free block out of the heap. A span that never joins goes whole.
    void remove(Block *hole, Range range);

    /// The free block that ends where a joining span ends at `address`, or null.
    Block *hole_ending_at(uint64_t address) const noexcept;

    /// Visits the free blocks of at least `size` bytes. The visitor must not change the heap.
    template <typename Visitor>
    void for_each_hole(uint64_t size, Visitor &&visit) const {
        for (uint32_t list = first_filled_list(list_of(size)); list != no_list;
             list = first_filled_list(list + 1)) {
            for (Block *hole = lists_[list]; hole != nullptr; hole = hole->next_in_list) {
                if (hole->size >= size) {
                    visit(hole);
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

    using Edges = std::map<uint64_t, Block *>;

    static uint32_t list_of(uint64_t size) noexcept {
        const uint64_t granules = size / granule;
        const auto shift =
            static_cast<uint32_t>(std::bit_width(granules | classes)) - class_bits - 1;
        return shift * classes + static_cast<uint32_t>(granules >> shift);
    }
    uint32_t first_filled_list(uint32_t from) const noexcept;
    Block *find_hole(uint64_t size, uint64_t alignment) const noexcept;

    void list(Block *block) noexcept;
    void unlist(Block *block) noexcept;
    Block *split(Block *block, uint64_t first_size) noexcept;
    void absorb_next(Block *block) noexcept;

    void reserve_records(uint32_t count);
    void add_records();
    Block *take_record(Range range, Block::State state) noexcept;
    void give_record(Block *record) noexcept;

    uint64_t filled_levels_ = 0;
    Block *spare_records_ = nullptr;
    uint32_t spare_count_ = 0;
    std::array<uint32_t, levels + 1> filled_classes_{};
    std::array<Block *, no_list> lists_{};

    Edges span_starts_;
    Edges joining_span_ends_;
    std::vector<std::vector<Block>> record_chunks_;
};

} // namespace gpumem
