// gpumem's pool, described as PyTorch's segments and blocks.
#pragma once

#include "device_pool.hpp"

namespace gpumem_torch {

using Segments = std::vector<caching::SegmentInfo>;

/// What `ranges` has and `others` lacks.
inline Ranges without(const Ranges &ranges, const Ranges &others) {
    Ranges rest;
    for (const auto &[start, size] : ranges) {
        const uintptr_t end = start + size;
        uintptr_t begin = start;
        auto other = others.upper_bound(begin);
        for (other = other == others.begin() ? other : std::prev(other);
             other != others.end() && other->first < end; ++other) {
            if (other->first > begin) {
                rest.emplace(begin, other->first - begin);
            }
            begin = std::max(begin, other->first + other->second);
        }
        if (begin < end) {
            rest.emplace(begin, end - begin);
        }
    }
    return rest;
}

/// Runs of adjacent pages, or slabs.
inline std::vector<gpumem_range_t> reserved_ranges(DevicePool &pool) {
    std::vector<gpumem_range_t> listed;
    size_t count = pool.started_context() == nullptr ? 0 : 64;
    while (count > listed.size()) {
        listed.resize(count);
        check(gpumem_context_list_reserved(pool.context(), listed.data(), listed.size(), &count));
    }
    listed.resize(count);
    return listed;
}

/// The pool's addresses, but for the segments that PyTorch's own allocator has and describes.
inline Ranges own_ranges(DevicePool &pool) {
    Ranges ranges;
    for (const gpumem_range_t &range : reserved_ranges(pool)) {
        ranges.emplace(range.address, range.size);
    }
    return without(ranges, pool.segments());
}

struct LiveBlock {
    void *address;
    size_t size;
};

/// In the order of their addresses. Other libraries' blocks in the pool are among them.
inline std::vector<LiveBlock> live_blocks(DevicePool &pool) {
    std::vector<LiveBlock> blocks;
    const auto add = [](void *list, const gpumem_block_info_t *block) {
        static_cast<decltype(&blocks)>(list)->push_back({block->address, block->size});
    };
    if (const gpumem_context_t context = pool.started_context()) {
        check(gpumem_context_snapshot(context, GPUMEM_MEMORY_DEVICE, add, &blocks));
    }
    return blocks;
}

/// Adds a block that reaches to `end`. One with no requested bytes is a hole.
inline void extend(caching::SegmentInfo &segment, uintptr_t end, size_t requested) {
    const size_t size = end - segment.address - segment.total_size;
    if (size != 0) {
        caching::BlockInfo &block = segment.blocks.emplace_back();
        block.size = size;
        block.requested_size = requested;
        block.allocated = block.active = requested != 0;
        segment.total_size += size;
        segment.requested_size += requested;
        segment.active_size = segment.allocated_size += block.allocated ? size : 0;
    }
}

/// PyTorch's segments have one stream and one class of size each. So a run of mapped pages is cut
/// where either changes.
inline Segments segments_of(DevicePool &pool) {
    Segments segments;
    const auto begin_segment = [&](uintptr_t address) {
        caching::SegmentInfo &segment = segments.emplace_back();
        segment.device = pool.device();
        segment.address = address;
        segment.is_large = true;
    };
    const std::vector<LiveBlock> blocks = live_blocks(pool);
    auto block = blocks.begin();
    for (const auto &[begin, size] : own_ranges(pool)) {
        const uintptr_t end = begin + size;
        begin_segment(begin);
        for (; block != blocks.end() && number_of(block->address) < end; ++block) {
            const uintptr_t address = number_of(block->address);
            if (address < begin) {
                continue;
            }
            auto info = sized<gpumem_pointer_info_t>();
            gpumem_pointer_get_info(block->address, &info);
            extend(segments.back(), address, 0);
            if (const caching::SegmentInfo &last = segments.back();
                last.allocated_size != 0 &&
                (last.is_large != is_large(block->size) || last.stream != info.raw_stream)) {
                begin_segment(address);
            }
            segments.back().is_large = is_large(block->size);
            segments.back().stream = info.raw_stream;
            // Other libraries' blocks may have less padding than a tensor.
            const uintptr_t next = block + 1 == blocks.end() ? end : number_of(block[1].address);
            extend(segments.back(), std::min({address + counted_size(block->size), next, end}),
                   block->size);
        }
        extend(segments.back(), end, 0);
    }
    return segments;
}

} // namespace gpumem_torch
