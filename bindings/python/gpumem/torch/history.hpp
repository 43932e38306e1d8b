// Memory history and the allocator's trace hooks, for one device.
#pragma once

#include "layout.hpp"

#include <deque>
#include <set>

namespace gpumem_torch {

using caching::RecordContext;
using caching::TraceEntry;

/// A stack of Python or C++ frames.
using Stack = std::shared_ptr<c10::GatheredContext>;

/// The regions of torch.compile that this thread is in.
inline thread_local std::vector<std::string> compile_regions;

/// The events of gpumem's pool and of PyTorch's private pools, in one order.
class History {
public:
    History(DevicePool &pool, CUDAAllocator &native) : pool_(pool), native_(native) {}

    /// If this is false, nothing need be noted.
    bool is_watching() const { return is_watching_.load(std::memory_order_relaxed); }

    void configure(bool enabled, caching::CreateContextFn recorder, size_t most_entries,
                   RecordContext when, bool clears, const std::vector<std::string> &skipped) {
        const std::lock_guard lock(mutex_);
        skipped_.clear();
        for (const std::string &name : skipped) {
            skipped_.insert(c10::CachingDeviceAllocator::parseTraceEntryAction(name));
        }
        start_watching();
        is_enabled_ = enabled;
        most_entries_ = std::max<size_t>(most_entries, 1);
        if (recorder != nullptr) {
            recorder_ = recorder;
        }
        when_ = enabled ? when : RecordContext::NEVER;
        if (!enabled || clears) {
            entries_.clear();
        }
        stop_watching_if_idle();
    }

    void attach(caching::AllocatorTraceTracker tracker) {
        const std::lock_guard lock(mutex_);
        start_watching();
        trackers_.push_back(std::move(tracker));
    }

    void note_allocation(void *address, size_t size, void *stream) {
        const Stack stack = stack_for(RecordContext::STATE);
        const std::lock_guard lock(mutex_);
        compare_ranges(stack);
        if (stack) {
            stacks_[number_of(address)] = stack;
        }
        add(entry(TraceEntry::ALLOC, number_of(address), size, stream, stack));
    }

    /// Call before the free, as another thread may have the address right after it.
    void note_free(void *address, size_t size, void *stream) {
        Stack stack = stack_for(RecordContext::ALL);
        const std::lock_guard lock(mutex_);
        if (auto found = stacks_.extract(number_of(address)); found && !stack) {
            stack = std::move(found.mapped());
        }
        for (const auto action : {TraceEntry::FREE_REQUESTED, TraceEntry::FREE_COMPLETED}) {
            add(entry(action, number_of(address), size, stream, stack));
        }
        stop_watching_if_idle();
    }

    void note_shortage(size_t size, void *stream, uint64_t free_bytes) {
        const Stack stack = stack_for(RecordContext::STATE);
        const std::lock_guard lock(mutex_);
        compare_ranges(stack);
        add(entry(TraceEntry::OOM, free_bytes, size, stream, stack));
    }

    void note_trim() {
        const Stack stack = stack_for(RecordContext::ALL);
        const std::lock_guard lock(mutex_);
        compare_ranges(stack);
    }

    /// An event of PyTorch's own allocator, which holds its lock.
    void note_native(const TraceEntry &event) {
        if (event.action_ == TraceEntry::SNAPSHOT || event.action_ == TraceEntry::OOM) {
            return; // The adapter notes these itself.
        }
        const std::lock_guard lock(mutex_);
        if (event.action_ == TraceEntry::SEGMENT_ALLOC) {
            compare_ranges(event.context_, true);
        }
        add(event);
        reserved_seen_ = event.action_ == TraceEntry::SEGMENT_FREE ? UINT64_MAX : reserved_seen_;
    }

#if GPUMEM_TORCH_RELEASE >= 214
    void annotate(const void *address, size_t size, void *stream, const std::string &text) {
        const Stack stack = stack_for(RecordContext::ALLOC);
        const std::lock_guard lock(mutex_);
        TraceEntry event = entry(TraceEntry::ANNOTATE, number_of(address), size, stream, stack);
        event.user_metadata_ = text;
        add(event);
    }
#endif

    /// Where the block that holds this address was allocated, if `holds(start)` says which it is.
    template <typename Holds>
    Stack stack_of(const void *address, Holds &&holds) {
        const std::lock_guard lock(mutex_);
        const auto after = stacks_.upper_bound(number_of(address));
        return after != stacks_.begin() && holds(std::prev(after)->first) ? std::prev(after)->second
                                                                          : nullptr;
    }

    void add_stacks_to(Segments &segments) {
        const std::lock_guard lock(mutex_);
        for (caching::SegmentInfo &segment : segments) {
            uintptr_t address = segment.address;
            for (caching::BlockInfo &block : segment.blocks) {
                if (const auto found = stacks_.find(address); found != stacks_.end()) {
                    block.context_when_allocated = found->second;
                }
                address += block.size;
            }
        }
    }

    /// The events that led to `segments`, with times in microseconds since the epoch.
    std::vector<TraceEntry> events_before(const Segments &segments) {
        static c10::ApproximateClockToUnixTimeConverter clock;
        const auto nanoseconds_of = clock.makeConverter();
        const std::lock_guard lock(mutex_);
        if (is_enabled_) {
            compare_ranges(nullptr);
        }
        std::vector<TraceEntry> events;
        for (TraceEntry event : entries_) {
            event.time_.t_ = nanoseconds_of(event.time_.approx_t_) / 1000;
            if (event.mempool_ == default_pool && (event.action_ == TraceEntry::SEGMENT_MAP ||
                                                   event.action_ == TraceEntry::SEGMENT_UNMAP)) {
                add_by_segment(event, segments, events);
            } else {
                events.push_back(std::move(event));
            }
        }
        add(entry(TraceEntry::SNAPSHOT, 0, pool_.figures().live_bytes, nullptr, nullptr));
        return events;
    }

private:
    /// No lock may be held, as this can need Python's.
    Stack stack_for(RecordContext level) const {
        return when_ >= level ? recorder_.load()() : nullptr;
    }

    TraceEntry entry(TraceEntry::Action action, uintptr_t address, size_t size, void *stream,
                     const Stack &stack) const {
        std::string metadata = native_.getUserMetadata();
        if (const char *label = Label::current(); label != nullptr && metadata.empty()) {
            metadata = label;
        }
        return {action,
                pool_.device(),
                address,
                size,
                stream,
                default_pool,
                c10::getApproximateTime(),
                when_ >= RecordContext::ALLOC ? stack : nullptr,
                compile_regions.empty() ? "N/A" : compile_regions.back(),
                std::move(metadata)};
    }

    void add(const TraceEntry &event) {
        for (const caching::AllocatorTraceTracker &tracker : trackers_) {
            tracker(event);
        }
        if (is_enabled_ && skipped_.count(event.action_) == 0) {
            entries_.push_back(event);
            while (entries_.size() > most_entries_) {
                entries_.pop_front();
            }
        }
    }

    /// Adds what has been mapped and unmapped since the last look, for whichever library.
    void compare_ranges(const Stack &stack, bool has_changed = false) {
        const gpumem_pool_stats_t figures = pool_.figures();
        if (!has_changed && figures.reserved_bytes == reserved_seen_ &&
            figures.remapped_bytes == remapped_seen_) {
            return;
        }
        reserved_seen_ = figures.reserved_bytes;
        remapped_seen_ = figures.remapped_bytes;
        const Ranges earlier = std::exchange(ranges_, own_ranges(pool_));
        for (const auto &[address, size] : without(earlier, ranges_)) {
            add(entry(TraceEntry::SEGMENT_UNMAP, address, size, nullptr, stack));
        }
        for (const auto &[address, size] : without(ranges_, earlier)) {
            add(entry(TraceEntry::SEGMENT_MAP, address, size, nullptr, stack));
        }
    }

    /// PyTorch's viewer undoes the events from the last state, and needs each of them to lie within
    /// one of that state's segments or between two.
    static void add_by_segment(TraceEntry event, const Segments &segments,
                               std::vector<TraceEntry> &events) {
        for (const uintptr_t end = event.addr_ + event.size_; event.addr_ < end;
             event.addr_ += event.size_) {
            const auto next =
                std::partition_point(segments.begin(), segments.end(), [&](const auto &each) {
                    return each.address + each.total_size <= event.addr_;
                });
            const bool is_inside = next != segments.end() && next->address <= event.addr_;
            const uintptr_t edge =
                next == segments.end() ? end : next->address + (is_inside ? next->total_size : 0);
            event.size_ = std::min(end, edge) - event.addr_;
            event.stream_ = is_inside ? next->stream : nullptr;
            events.push_back(event);
        }
    }

    void start_watching() {
        if (!is_watching_.exchange(true)) {
            ranges_ = own_ranges(pool_);
            reserved_seen_ = UINT64_MAX;
        }
    }
    void stop_watching_if_idle() {
        is_watching_ = is_enabled_ || !trackers_.empty() || !stacks_.empty();
    }

    DevicePool &pool_;
    CUDAAllocator &native_;
    std::atomic<bool> is_watching_{false};
    std::atomic<RecordContext> when_{RecordContext::NEVER};
    std::atomic<caching::CreateContextFn> recorder_{nullptr};

    std::recursive_mutex mutex_; // A tracker may ask for a snapshot.
    bool is_enabled_ = false;
    size_t most_entries_ = 1;
    std::set<TraceEntry::Action> skipped_;
    std::vector<caching::AllocatorTraceTracker> trackers_;
    std::deque<TraceEntry> entries_;
    std::map<uintptr_t, Stack> stacks_; // of the live tensors
    Ranges ranges_;
    uint64_t reserved_seen_ = 0;
    uint64_t remapped_seen_ = 0;
};

} // namespace gpumem_torch
