// What is asked of a pool, and which heaps can serve it.
#pragma once

#include "base/small_vector.h"
#include "driver/driver.h"
#include "placement/block_heap.h"

namespace gpumem {

/// Each has a heap of its own in every arena, so that a block never pins a page that is far larger.
enum class SizeClass : uint8_t {
    small,   // on the smallest pages
    general, // on pages of 2 or 8 MiB
    huge     // on the pages that are made for blocks of several GiB
};
inline constexpr std::array size_classes{SizeClass::small, SizeClass::general, SizeClass::huge};

/// The sizes that pages come in. Mapping costs the driver the same for each, so large ones are
/// quicker, and small ones are tighter.
inline constexpr std::array page_sizes{2 * mebibyte, 8 * mebibyte, 128 * mebibyte, 512 * mebibyte};

/// Smaller blocks would pin huge pages when they are scattered.
inline constexpr uint64_t least_on_huge_pages = 4 * gibibyte;

struct Request {
    uint64_t size;
    uint64_t alignment; // a power of two, at least BlockHeap::granule
    const char *label;  // not null; outlives the block
    /// For a block that must own its pages: the largest that may lie under it, 2 or 8 MiB.
    uint64_t largest_page = 0;
    /// Left out of the statistics and snapshots, where a StatisticsEntry stands for it.
    bool hidden = false;
    /// For one part of a larger need: the bytes that all the remaining parts take.
    uint64_t whole_size = 0;
    /// The caller has another way, so a failure is not counted and the user is not asked for room.
    bool is_optional = false;
    /// The block is padded to a multiple of this, which is at most the alignment.
    uint64_t granule = BlockHeap::granule;
    /// The stream that asks, if other code could be capturing it. Null is none.
    CUstream exposed_stream = nullptr;

    uint64_t size_needed() const noexcept { return std::max(size, whole_size); }

    /// Larger requests must not reach a heap.
    static constexpr uint64_t size_limit = BlockHeap::size_limit / 2;

    bool is_small() const noexcept { return size < mebibyte; }
    uint64_t block_size() const noexcept { return align_up(size, granule); }
    /// A hole of this size holds the block if it starts at a multiple of the granule, as all do
    /// among blocks of one granule. Where granules are mixed this is only a guide to a search.
    uint64_t padded_size() const noexcept { return block_size() + alignment - granule; }

    /// Where it goes unless it lies on huge pages.
    SizeClass size_class() const noexcept {
        return is_small() || largest_page == page_sizes[0] ? SizeClass::small : SizeClass::general;
    }

    /// The heaps to look in, in order. In a shortage any hole beats a failure.
    SmallVector<SizeClass, 3> usable_classes(bool in_shortage = false) const {
        SmallVector<SizeClass, 3> classes;
        classes.push_back(size_class());
        if (in_shortage && largest_page != page_sizes[0]) {
            classes.push_back(is_small() ? SizeClass::general : SizeClass::small);
        }
        if (largest_page == 0 && (in_shortage || size >= least_on_huge_pages)) {
            classes.push_back(SizeClass::huge);
        }
        return classes;
    }
};

} // namespace gpumem
