#include "stream/pending_work.h"

#include <mutex>

namespace gpumem {

void PendingWork::Segment::add(Use use, const MarkSet &waited_for) {
    uses.reserve(static_cast<uint32_t>(uses.size()) + 1);
    uses.erase_if([&](const Use &earlier) {
        // A reader does not hide a writer: the next reader need wait only for the writer.
        const bool can_hide = use.access == Access::write || earlier.access == Access::read;
        const bool follows = earlier.mark.timeline == use.mark.timeline
                                 ? earlier.mark.sequence <= use.mark.sequence
                                 : waited_for.covers(earlier.mark);
        return (can_hide && follows) || earlier.mark.is_known_done();
    });
    uses.push_back(use);
}

bool PendingWork::Segment::is_known_done() const noexcept {
    return std::all_of(uses.begin(), uses.end(),
                       [](const Use &use) { return use.mark.is_known_done(); });
}

void PendingWork::collect(Range range, Access access, MarkSet &out) const {
    if (range.empty()) {
        return;
    }
    for (auto at = first_ending_after(range.begin); at != segments_.end() && at->first < range.end;
         ++at) {
        for (const Use &use : at->second.uses) {
            const bool conflicts = access == Access::write || use.access == Access::write;
            if (conflicts && !use.mark.is_known_done()) {
                out.add(use.mark);
            }
        }
    }
}

bool PendingWork::is_known_done(Range range) const noexcept {
    for (auto at = first_ending_after(range.begin); at != segments_.end() && at->first < range.end;
         ++at) {
        if (!at->second.is_known_done()) {
            return false;
        }
    }
    return true;
}

void PendingWork::record(Range range, Access access, Mark mark, const MarkSet &waited_for) {
    if (range.empty()) {
        return;
    }
    const Use use{mark, access};
    if (const auto same = segments_.find(range.begin);
        same != segments_.end() && same->second.end == range.end) [[likely]] {
        same->second.add(use, waited_for);
        return;
    }

    prune_when_grown();
    split_at(range.end);
    auto at = split_at(range.begin);
    Segment *previous = nullptr;
    for (uint64_t cursor = range.begin; cursor < range.end;) {
        if (at == segments_.end() || at->first != cursor) {
            const uint64_t gap_end = at == segments_.end() ? range.end : at->first;
            at = segments_.try_emplace(at, cursor);
            at->second.end = std::min(gap_end, range.end);
        }
        at->second.add(use, waited_for);
        cursor = at->second.end;
        // Merging makes an operation on a whole buffer undo the splits left by its slices.
        if (previous != nullptr && previous->uses == at->second.uses) {
            previous->end = cursor;
            at = segments_.erase(at);
        } else {
            previous = &(at++)->second;
        }
    }
}

void PendingWork::move_to(PendingWork &heir, Range range) {
    const auto first = first_ending_after(range.begin);
    if (first == segments_.end() || first->first >= range.end) {
        return;
    }
    split_at(range.end);
    for (auto at = split_at(range.begin); at != segments_.end() && at->first < range.end;) {
        auto entry = segments_.extract(at++);
        if (!entry.mapped().is_known_done()) {
            heir.segments_.insert(std::move(entry));
        }
    }
}

bool PendingWork::move_all_to(PendingWork &heir) noexcept {
    heir.prune_when_grown();
    const size_t size_before = heir.segments_.size();
    while (!segments_.empty()) {
        auto entry = segments_.extract(segments_.begin());
        if (!entry.mapped().is_known_done()) {
            heir.segments_.insert(std::move(entry));
        }
    }
    return heir.segments_.size() != size_before;
}

auto PendingWork::first_ending_after(uint64_t address) const noexcept -> Segments::const_iterator {
    if (segments_.empty() || segments_.begin()->second.end > address) {
        return segments_.begin();
    }
    const auto next = segments_.upper_bound(address);
    const auto previous = std::prev(next);
    return previous->second.end > address ? previous : next;
}

/// Makes `address` a boundary, and returns the first segment at or after it.
auto PendingWork::split_at(uint64_t address) -> Segments::iterator {
    const auto next = segments_.lower_bound(address);
    if (next == segments_.begin()) {
        return next;
    }
    Segment &previous = std::prev(next)->second;
    if (previous.end <= address) {
        return next;
    }
    const auto second = segments_.emplace_hint(next, address, previous);
    previous.end = address;
    return second;
}

/// Sweeps each time the map has doubled, which costs each insertion a constant.
void PendingWork::prune_when_grown() noexcept {
    if (segments_.size() >= 2 * size_after_pruning_ + 16) {
        std::erase_if(segments_, [](const auto &entry) { return entry.second.is_known_done(); });
        size_after_pruning_ = segments_.size();
    }
}

MarkSet Ordering::conflicts(Range range, Access access) const {
    MarkSet marks;
    const std::lock_guard guard(lock);
    work.collect(range, access, marks);
    return marks;
}

} // namespace gpumem
