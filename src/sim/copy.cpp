// Copies, and the driver's rules for which of them make the caller wait.
#include "sim/api.h"
#include "sim/regions.h"
#include "sim/stream.h"

#include <cstring>

namespace gpumem::sim {
namespace {

// One end of a copy, and the device that reaches it.
struct CopyEnd {
    Address address;
    const Device &accessor;
};

// The driver knows the context of an allocation, and reaches it from there with no peer access.
// A mapping has no context, so the stream's device needs access to it.
CopyEnd end_for(Address address, const Context &user) {
    const Region *region = region_at(address);
    const bool has_context = region != nullptr && region->kind != MemoryKind::mapped;
    return {address, has_context ? *region->device() : *user.device};
}

class Copy final : public Work {
public:
    Copy(const CopyEnd &destination, const CopyEnd &source, std::uint64_t size)
        : destination_(destination.address, size, Operand::Use::write, destination.accessor),
          source_(source.address, size, Operand::Use::read, source.accessor), size_(size) {}

    // Takes the source's bytes now.
    void stage() {
        const auto *bytes = to_pointer<const std::byte *>(source_.address());
        const Unlocked unlocked;
        staged_.assign(bytes, bytes + size_);
    }

    CUresult check() const override {
        return destination_.is_accessible() && source_.is_accessible() ? CUDA_SUCCESS
                                                                       : CUDA_ERROR_ILLEGAL_ADDRESS;
    }

    bool is_brief() const override { return size_ <= brief_bytes; }

    void run() const override {
        const void *source = staged_.empty() ? to_pointer(source_.address()) : staged_.data();
        std::memmove(to_pointer(destination_.address()), source, size_);
    }

    // A stream holds about 256 MiB of staged bytes at most.
    std::size_t weight() const override { return 1 + staged_.size() / (256 * kibibyte); }

private:
    Operand destination_;
    Operand source_;
    std::uint64_t size_;
    std::vector<std::byte> staged_;
};

bool is_pageable(Address address) {
    return region_at(address) == nullptr;
}

bool is_on_host(Address address) {
    const Region *region = region_at(address);
    return region == nullptr || region->is_on_host();
}

enum class Call { asynchronous, blocking };

CUresult copy(Address destination, Address source, std::uint64_t size, CUstream handle, Call call) {
    Stream &stream = stream_for_work(handle);
    if (size == 0) {
        return CUDA_SUCCESS;
    }
    const auto work = std::make_shared<Copy>(end_for(destination, stream.context()),
                                             end_for(source, stream.context()), size);
    if (stream.captured.is_open()) {
        return pace(submit(stream, work));
    }
    if (is_pageable(destination) || (is_on_host(destination) && is_on_host(source))) {
        return synchronize(submit(stream, work));
    }
    if (!is_pageable(source)) {
        const OperationRef operation = submit(stream, work);
        return call == Call::blocking ? synchronize(operation) : pace(operation);
    }

    // Even a blocking upload returns once the bytes are staged, and before they have landed.
    if (call == Call::blocking) {
        require_success(synchronize(end_of(stream)));
    }
    work->stage();
    return pace(submit(stream_for_work(handle), work));
}

} // namespace

CUresult api::cuMemcpyAsync(CUdeviceptr destination, CUdeviceptr source, std::size_t size,
                            CUstream stream) {
    return copy(destination, source, size, stream, Call::asynchronous);
}

CUresult api::cuMemcpyPeerAsync(CUdeviceptr destination, CUcontext destination_context,
                                CUdeviceptr source, CUcontext source_context, std::size_t size,
                                CUstream handle) {
    Stream &stream = stream_for_work(handle);
    const CopyEnd to = end_for(destination, context_for(destination_context));
    const CopyEnd from = end_for(source, context_for(source_context));
    stream.captured.forbid(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (size == 0) {
        return CUDA_SUCCESS;
    }
    require(!is_pageable(destination) && !is_pageable(source));
    return pace(submit(stream, std::make_shared<Copy>(to, from, size)));
}

CUresult api::cuMemcpyHtoD(CUdeviceptr destination, const void *source, std::size_t size) {
    current_context();
    require(size == 0 || !is_pageable(destination));
    return copy(destination, to_address(source), size, CU_STREAM_LEGACY, Call::blocking);
}

CUresult api::cuMemcpyDtoH(void *destination, CUdeviceptr source, std::size_t size) {
    current_context();
    require(size == 0 || !is_pageable(source));
    return copy(to_address(destination), source, size, CU_STREAM_LEGACY, Call::blocking);
}

} // namespace gpumem::sim
