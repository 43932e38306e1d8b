// The allocator's snapshots, history and trace hooks, over all devices.
#pragma once

#include "per_device_allocator.hpp"

namespace gpumem_torch {

class RecordingAllocator : public PerDeviceAllocator {
public:
    using PerDeviceAllocator::PerDeviceAllocator;

    caching::SnapshotInfo snapshot(MempoolId_t id, bool with_traces) override {
        caching::SnapshotInfo result = target_.snapshot(id, with_traces);
        result.device_traces.clear();
        for_each_device([&](Device &device) {
            Segments segments = id == default_pool ? segments_of(device.pool) : Segments{};
            device.history.add_stacks_to(segments);
            if (with_traces) {
                result.device_traces.push_back(device.history.events_before(segments));
            }
            std::move(segments.begin(), segments.end(), std::back_inserter(result.segments));
        });
        std::sort(result.segments.begin(), result.segments.end(),
                  [](const auto &left, const auto &right) {
                      return std::pair(left.device, left.address) <
                             std::pair(right.device, right.address);
                  });
        return result;
    }

    bool isHistoryEnabled() override { return has_history_; }
    void recordHistory(bool enabled, caching::CreateContextFn recorder, size_t most_entries,
                       RecordContext when, bool clears,
                       const std::vector<std::string> &skipped) override {
        target_.recordHistory(enabled, recorder, most_entries, when, clears, skipped);
        watch_native();
        has_history_ = enabled;
        for_each_device([&](Device &device) {
            device.history.configure(enabled, recorder, most_entries, when, clears, skipped);
        });
    }
    void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
        watch_native();
        for_each_device([&](Device &device) { device.history.attach(tracker); });
    }

    void pushCompileContext(std::string &region) override {
        target_.pushCompileContext(region);
        if (has_history_) {
            compile_regions.push_back(region);
        }
    }
    void popCompileContext() override {
        target_.popCompileContext();
        if (!compile_regions.empty()) {
            compile_regions.pop_back();
        }
    }

#if GPUMEM_TORCH_RELEASE >= 212
    Stack getContextForPointer(const void *address) override {
        Stack stack = target_.getContextForPointer(address);
        const auto holds = [&](uintptr_t start) {
            return number_of(address) - start < find(reinterpret_cast<void *>(start)).size;
        };
        for_each_device([&](Device &device) {
            stack = stack ? stack : device.history.stack_of(address, holds);
        });
        return stack;
    }
#endif

#if GPUMEM_TORCH_RELEASE >= 214
    void annotateMemory(const void *address, const std::string &text) override {
        if (const gpumem_pointer_info_t info = find(address); info.size != 0) {
            owner_of(info).history.annotate(address, info.size, info.raw_stream, text);
        } else {
            target_.annotateMemory(address, text);
        }
    }
#endif

protected:
    void note_free_in_history(void *address) {
        if (C10_UNLIKELY(is_watched_.load(std::memory_order_relaxed))) {
            if (const gpumem_pointer_info_t info = find(address);
                info.size != 0 && owner_of(info).history.is_watching()) {
                owner_of(info).history.note_free(address, info.size, info.raw_stream);
            }
        }
    }

private:
    void watch_native() {
        if (target_.initialized() && !is_watched_.exchange(true)) {
            target_.attachAllocatorTraceTracker(
                [this](const TraceEntry &event) { on(event.device_).history.note_native(event); });
        }
    }

    std::atomic<bool> has_history_{false};
    std::atomic<bool> is_watched_{false}; // whether there has ever been history or a trace hook
};

} // namespace gpumem_torch
