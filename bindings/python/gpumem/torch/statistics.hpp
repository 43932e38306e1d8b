// The figures behind torch.cuda.memory_stats, for one device.
#pragma once

#include "layout.hpp"

#include <chrono>

namespace gpumem_torch {

/// What is allocated is PyTorch's own. What is reserved is the whole pool's, which others share.
class Statistics {
public:
    explicit Statistics(DevicePool &pool) : pool_(pool) {}

    void note_allocation(size_t size) { count<&Stat::increase>(size); }
    void note_free(size_t size) { count<&Stat::decrease>(size); }
    void note_failure() {
        const std::lock_guard lock(lock_);
        ++stats_.num_ooms;
    }
    void note_retry() {
        const std::lock_guard lock(lock_);
        ++stats_.num_alloc_retries;
    }

    /// Call after each change in the pools of PyTorch's own allocator, so that the peaks are exact.
    void follow(CUDAAllocator &native) {
        const std::lock_guard following(mutex_);
        DeviceStats now = native.getDeviceStats(pool_.device());
        const std::lock_guard lock(lock_);
        for (const Kind kind : tensor_kinds) {
            for (size_t type = 0; type < types; ++type) {
                change((stats_.*kind)[type],
                       (now.*kind)[type].current - (native_.*kind)[type].current);
            }
        }
        std::swap(native_, now);
    }

    /// The aggregate alone, which is quick to get.
    int64_t allocated_bytes() {
        const std::lock_guard lock(lock_);
        return stats_.allocated_bytes[all].current;
    }

    DeviceStats read() {
        const gpumem_pool_stats_t figures = pool_.figures();
        const std::lock_guard reading(mutex_);
        refresh_segments(figures.live_blocks);
        DeviceStats result = native_;
        const std::lock_guard lock(lock_);
        const auto reserved = static_cast<int64_t>(figures.reserved_bytes);
        own_.reserved_bytes[all].current = reserved - native_.reserved_bytes[all].current;
        own_.reserved_bytes[large].current = std::max<int64_t>(
            own_.reserved_bytes[all].current - own_.reserved_bytes[small].current, 0);
        for (const Kind kind : segment_kinds) {
            for (size_t type = 0; type < types; ++type) {
                Stat &stat = (stats_.*kind)[type];
                change(stat,
                       (own_.*kind)[type].current + (native_.*kind)[type].current - stat.current);
            }
            result.*kind = stats_.*kind;
        }
        for (const Kind kind : tensor_kinds) {
            result.*kind = stats_.*kind;
        }
        result.active = result.allocation;
        result.active_bytes = result.allocated_bytes;
        result.reserved_bytes[all].peak = static_cast<int64_t>(figures.peak_reserved_bytes);
        result.num_device_alloc = result.segment[all].allocated;
        result.num_device_free = result.segment[all].freed;
        result.num_alloc_retries = stats_.num_alloc_retries;
        result.num_ooms = stats_.num_ooms;
        result.max_split_size = -1;
        return result;
    }

    void reset_peaks() {
        reset(&Stat::reset_peak);
        if (const gpumem_context_t context = pool_.started_context()) {
            check(gpumem_context_reset_peaks(context));
        }
    }

    void reset_totals() {
        reset(&Stat::reset_accumulated);
        const std::lock_guard lock(lock_);
        stats_.num_ooms = stats_.num_alloc_retries = 0;
    }

private:
    using Stat = c10::CachingAllocator::Stat;
    using StatType = c10::CachingAllocator::StatType;
    using Kind = c10::CachingAllocator::StatArray DeviceStats::*;
    using Clock = std::chrono::steady_clock;

    static constexpr auto all = static_cast<size_t>(StatType::AGGREGATE);
    static constexpr auto small = static_cast<size_t>(StatType::SMALL_POOL);
    static constexpr auto large = static_cast<size_t>(StatType::LARGE_POOL);
    static constexpr auto types = static_cast<size_t>(StatType::NUM_TYPES);

    /// These are counted as tensors come and go.
    static constexpr std::array<Kind, 3> tensor_kinds{
        &DeviceStats::allocation, &DeviceStats::allocated_bytes, &DeviceStats::requested_bytes};
    /// These are worked out when they are read.
    static constexpr std::array<Kind, 4> segment_kinds{
        &DeviceStats::segment, &DeviceStats::reserved_bytes, &DeviceStats::inactive_split,
        &DeviceStats::inactive_split_bytes};

    template <void (Stat::*Change)(size_t)>
    void count(size_t size) {
        const std::lock_guard lock(lock_);
        for (const size_t type : {all, is_large(size) ? large : small}) {
            (stats_.allocation[type].*Change)(1);
            (stats_.allocated_bytes[type].*Change)(counted_size(size));
            (stats_.requested_bytes[type].*Change)(size);
        }
    }

    static void change(Stat &stat, int64_t amount) {
        (stat.*
         (amount < 0 ? &Stat::decrease : &Stat::increase))(static_cast<size_t>(std::abs(amount)));
    }

    /// Programs read memory_allocated at every step, and this visits every block. So in a pool of
    /// many blocks it takes no more than a hundredth of the time, and its figures can lag.
    void refresh_segments(uint64_t live_blocks) {
        constexpr uint64_t most_always_visited = 500;
        const Clock::time_point start = Clock::now();
        if (live_blocks > most_always_visited && start < next_refresh_) {
            return;
        }
        own_ = {};
        for (const caching::SegmentInfo &segment : segments_of(pool_)) {
            const auto holes = std::count_if(segment.blocks.begin(), segment.blocks.end(),
                                             [](const auto &block) { return !block.allocated; });
            for (const size_t type : {all, segment.is_large ? large : small}) {
                own_.segment[type].increase(1);
                own_.reserved_bytes[type].increase(segment.total_size);
                if (segment.blocks.size() > 1) {
                    own_.inactive_split[type].increase(static_cast<size_t>(holes));
                    own_.inactive_split_bytes[type].increase(segment.total_size -
                                                             segment.allocated_size);
                }
            }
        }
        next_refresh_ = start + 100 * (Clock::now() - start);
    }

    void reset(void (Stat::*clear)()) {
        read();
        const std::lock_guard lock(lock_);
        const auto clear_all = [&](const auto &kinds) {
            for (const Kind kind : kinds) {
                for (Stat &stat : stats_.*kind) {
                    (stat.*clear)();
                }
            }
        };
        clear_all(tensor_kinds);
        clear_all(segment_kinds);
    }

    DevicePool &pool_;

    std::mutex mutex_;
    DeviceStats native_; // as last seen
    DeviceStats own_;    // the segments outside those pools, as last seen
    Clock::time_point next_refresh_;

    SpinLock lock_;
    DeviceStats stats_;
};

} // namespace gpumem_torch
