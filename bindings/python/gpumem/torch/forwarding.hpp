// An allocator that passes every call to another one. What PyTorch's releases add is handled here.
#pragma once

#include "support.hpp"

namespace gpumem_torch {

using StreamFilter = std::function<bool(cudaStream_t)>;

class Forwarding : public CUDAAllocator {
public:
    using Annotation = std::vector<std::pair<std::string, std::string>>;
    using MappedRanges = std::vector<std::pair<size_t, size_t>>;
    using CUDAAllocator::recordStream;

    explicit Forwarding(CUDAAllocator &target) : target_(target) {}

    c10::DataPtr allocate(size_t size) override { return target_.allocate(size); }
    void *raw_alloc(size_t size) override { return target_.raw_alloc(size); }
    void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
        return target_.raw_alloc_with_stream(size, stream);
    }
    void raw_delete(void *address) override { target_.raw_delete(address); }
    void copy_data(void *destination, const void *source, size_t size) const override {
        target_.copy_data(destination, source, size);
    }
    void recordStream(const c10::DataPtr &pointer, c10::cuda::CUDAStream stream) override {
        target_.recordStream(pointer, stream);
    }
    void *getBaseAllocation(void *address, size_t *size) override {
        return target_.getBaseAllocation(address, size);
    }
    void init(int device_count) override { target_.init(device_count); }
    bool initialized() override { return target_.initialized(); }
    std::string name() override { return target_.name(); }
    void enable(bool value) override { target_.enable(value); }
    bool isEnabled() const override { return target_.isEnabled(); }
    void emptyCache(MempoolId_t id) override { target_.emptyCache(id); }
    void cacheInfo(DeviceIndex device, size_t *largest) override {
        target_.cacheInfo(device, largest);
    }
    double getMemoryFraction(DeviceIndex device) override {
        return target_.getMemoryFraction(device);
    }
    void setMemoryFraction(double fraction, DeviceIndex device) override {
        target_.setMemoryFraction(fraction, device);
    }
    DeviceStats getDeviceStats(DeviceIndex device) override {
        return target_.getDeviceStats(device);
    }
    void resetAccumulatedStats(DeviceIndex device) override {
        target_.resetAccumulatedStats(device);
    }
    void resetPeakStats(DeviceIndex device) override { target_.resetPeakStats(device); }
    std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override {
        return target_.getExpandableSegmentSizes(device);
    }
    void beginAllocateToPool(DeviceIndex device, MempoolId_t id, StreamFilter filter) override {
        target_.beginAllocateToPool(device, id, std::move(filter));
    }
    void endAllocateToPool(DeviceIndex device, MempoolId_t id) override {
        target_.endAllocateToPool(device, id);
    }
    void releasePool(DeviceIndex device, MempoolId_t id) override {
        target_.releasePool(device, id);
    }
    int getPoolUseCount(DeviceIndex device, MempoolId_t id) override {
        return target_.getPoolUseCount(device, id);
    }
    void setNoSplit(DeviceIndex device, MempoolId_t id) override { target_.setNoSplit(device, id); }
    bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t id,
                                  const std::unordered_set<void *> &expected) override {
        return target_.checkPoolLiveAllocations(device, id, expected);
    }
    std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex device,
                                                                MempoolId_t id) override {
        return target_.getCheckpointState(device, id);
    }
    caching::CheckpointDelta
    setCheckpointPoolState(DeviceIndex device,
                           std::shared_ptr<caching::AllocatorState> state) override {
        return target_.setCheckpointPoolState(device, std::move(state));
    }
    caching::SnapshotInfo snapshot(MempoolId_t id, bool with_traces) override {
        return target_.snapshot(id, with_traces);
    }
    void recordHistory(bool enabled, caching::CreateContextFn recorder, size_t most_entries,
                       caching::RecordContext when, bool clears,
                       const std::vector<std::string> &skipped) override {
        target_.recordHistory(enabled, recorder, most_entries, when, clears, skipped);
    }
    void recordAnnotation(const Annotation &annotation) override {
        target_.recordAnnotation(annotation);
    }
    void setUserMetadata(const std::string &metadata) override {
        target_.setUserMetadata(metadata);
    }
    std::string getUserMetadata() override { return target_.getUserMetadata(); }
    void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
        target_.attachOutOfMemoryObserver(std::move(observer));
    }
    void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
        target_.attachAllocatorTraceTracker(std::move(tracker));
    }
    void enablePeerAccess(DeviceIndex device, DeviceIndex owner) override {
        target_.enablePeerAccess(device, owner);
    }
    cudaError_t memcpyAsync(void *destination, int destination_device, const void *source,
                            int source_device, size_t size, cudaStream_t stream,
                            bool has_peer_access) override {
        return target_.memcpyAsync(destination, destination_device, source, source_device, size,
                                   stream, has_peer_access);
    }
    caching::ShareableHandle shareIpcHandle(void *address) override {
        return target_.shareIpcHandle(address);
    }
    std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
        return target_.getIpcDevPtr(std::move(handle));
    }

#if GPUMEM_TORCH_RELEASE >= 212
    void attachOomRejectionObserver(caching::OomRejectionObserver observer) override {
        target_.attachOomRejectionObserver(std::move(observer));
    }
#endif

#if GPUMEM_TORCH_RELEASE >= 213
    void markCaptureBegin(DeviceIndex device) override {
        target_.markCaptureBegin(device);
    }
    void markCaptureEnd(DeviceIndex device) override {
        target_.markCaptureEnd(device);
    }
#endif

#if GPUMEM_TORCH_RELEASE >= 214
    bool supportsUserMetadata() override {
        return target_.supportsUserMetadata();
    }
#endif

#if GPUMEM_TORCH_RELEASE >= 216
    bool isCaptureContext(DeviceIndex device) override {
        return target_.isCaptureContext(device);
    }
    void restoreExpandableSegment(DeviceIndex device, cudaStream_t stream, MempoolId_t id,
                                  bool is_small, size_t address, size_t reserved_size,
                                  size_t segment_size,
                                  caching::Expandable_Segments_Handle_Type handle_type,
                                  const MappedRanges &mapped) override {
        target_.restoreExpandableSegment(device, stream, id, is_small, address, reserved_size,
                                         segment_size, handle_type, mapped);
    }
#endif

protected:
    CUDAAllocator &target_;
};

} // namespace gpumem_torch
