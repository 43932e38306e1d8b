#include "region/saved_bytes.h"

namespace gpumem {
namespace {

/// A gap of this size has no whole page in it, and is quicker to copy than to leave out.
constexpr uint64_t widest_saved_gap = 4 * kibibyte;

} // namespace

SavedBytes::SavedBytes(std::span<const LiveBlock> blocks) {
    for (const LiveBlock &block : blocks) {
        const Range range{block.address, align_up(block.address + block.size, BlockHeap::granule)};
        blocks_.push_back(range);
        if (spans_.empty() || range.begin > spans_.back().range.end + widest_saved_gap) {
            spans_.push_back({range, size_});
        }
        Piece &span = spans_.back();
        span.range.end = std::max(span.range.end, range.end);
        size_ = span.offset + span.range.size();
    }
}

std::vector<SavedBytes::Piece>::const_iterator
SavedBytes::first_ending_after(uint64_t address) const noexcept {
    return std::ranges::upper_bound(spans_, address, {},
                                    [](const Piece &span) { return span.range.end; });
}

void SavedBytes::for_each_piece(Range range, const std::function<void(Piece)> &visit) const {
    for (auto span = first_ending_after(range.begin);
         span != spans_.end() && span->range.begin < range.end; ++span) {
        const uint64_t end = std::min(range.end, span->range.end);
        for (uint64_t address = std::max(range.begin, span->range.begin); address < end;) {
            const uint64_t offset = span->offset + (address - span->range.begin);
            const uint64_t size =
                std::min(end - address, HostMemory::chunk_size - offset % HostMemory::chunk_size);
            visit({{address, address + size}, offset});
            address += size;
        }
    }
}

uint64_t SavedBytes::size_below(uint64_t address) const noexcept {
    const auto span = first_ending_after(address);
    return span == spans_.end() ? size_
                                : span->offset + (address - std::min(address, span->range.begin));
}

uint64_t SavedBytes::start_of_block_across(uint64_t address) const noexcept {
    const auto block = std::ranges::upper_bound(blocks_, address, {}, &Range::end);
    return block == blocks_.end() ? address : std::min(address, block->begin);
}

} // namespace gpumem
