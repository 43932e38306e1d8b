// Copies, and the driver's rules for which of them make the caller wait.
#include "sim/copy.h"

#include "sim/api.h"

#include <cstring>

namespace gpumem::sim {
namespace {

std::uint64_t extent_of(const CopyEnd &end, const CopyShape &shape) {
    const std::uint64_t slice = checked_offset(shape.height - 1, end.row_pitch, shape.width);
    return checked_offset(shape.depth - 1, end.slice_pitch, slice);
}

CUresult copy(Address destination, Address source, std::uint64_t size, CUstream handle,
              CopyCall call) {
    const Context context = stream_for_work(handle).context();
    if (size == 0) {
        return CUDA_SUCCESS;
    }
    const auto work = std::make_shared<Copy>(end_for(destination, context),
                                             end_for(source, context), CopyShape{size});
    return queue_copy(work, handle, call);
}

} // namespace

// The driver knows the context of an allocation, and reaches it from there with no peer access.
// A mapping has no context, so the stream's device needs access to it.
CopyEnd end_for(Address address, const Context &user) {
    const Region *region = region_at(address);
    const bool has_context = region != nullptr && region->kind != MemoryKind::mapped;
    return {address, has_context ? *region->device() : *user.device};
}

bool is_pageable(Address address) {
    return region_at(address) == nullptr;
}

bool is_on_host(Address address) {
    const Region *region = region_at(address);
    return region == nullptr || region->is_on_host();
}

std::uint64_t checked_offset(std::uint64_t index, std::uint64_t stride, std::uint64_t base) {
    std::uint64_t offset = 0;
    require(!__builtin_mul_overflow(index, stride, &offset) &&
            !__builtin_add_overflow(offset, base, &offset));
    return offset;
}

Copy::Rows::Rows(const CopyEnd &end, const CopyShape &shape, Operand::Use use)
    : bytes(end.address, extent_of(end, shape), use, end.accessor), row_pitch(end.row_pitch),
      slice_pitch(end.slice_pitch) {}

std::byte *Copy::Rows::at(std::uint64_t row, const CopyShape &shape) const {
    return to_pointer<std::byte *>(bytes.address() + row / shape.height * slice_pitch +
                                   row % shape.height * row_pitch);
}

Copy::Copy(const CopyEnd &destination, const CopyEnd &source, const CopyShape &shape)
    : destination_(destination, shape, Operand::Use::write),
      source_(source, shape, Operand::Use::read), shape_(shape) {}

void Copy::stage() {
    if (!source_.bytes.is_accessible()) {
        return; // it faults when its turn comes
    }
    const Unlocked unlocked;
    staged_.reserve(size());
    for (std::uint64_t row = 0; row < shape_.height * shape_.depth; ++row) {
        const std::byte *bytes = source_.at(row, shape_);
        staged_.insert(staged_.end(), bytes, bytes + shape_.width);
    }
}

CUresult Copy::check(std::uint64_t queued) const {
    const bool has_source = !staged_.empty() || source_.bytes.is_accessible(queued);
    return has_source && destination_.bytes.is_accessible(queued) ? CUDA_SUCCESS
                                                                  : CUDA_ERROR_ILLEGAL_ADDRESS;
}

void Copy::run() const {
    for (std::uint64_t row = 0; row < shape_.height * shape_.depth; ++row) {
        const std::byte *bytes =
            staged_.empty() ? source_.at(row, shape_) : &staged_[row * shape_.width];
        std::memmove(destination_.at(row, shape_), bytes, shape_.width);
    }
}

CUresult queue_copy(const std::shared_ptr<Copy> &work, CUstream handle, CopyCall call) {
    Stream &stream = stream_for_work(handle);
    if (stream.captured.is_open()) {
        return pace(submit(stream, work));
    }
    if (is_pageable(work->destination()) ||
        (is_on_host(work->destination()) && is_on_host(work->source()))) {
        return synchronize(submit(stream, work));
    }
    if (!is_pageable(work->source())) {
        const OperationRef operation = submit(stream, work);
        return call == CopyCall::blocking ? synchronize(operation) : pace(operation);
    }

    // Even a blocking upload returns once the bytes are staged, and before they have landed.
    if (call == CopyCall::blocking) {
        require_success(synchronize(end_of(stream)));
    }
    work->stage();
    return pace(submit(stream_for_work(handle), work));
}

CUresult api::cuMemcpyAsync(CUdeviceptr destination, CUdeviceptr source, std::size_t size,
                            CUstream stream) {
    return copy(destination, source, size, stream, CopyCall::asynchronous);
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
    return pace(submit(stream, std::make_shared<Copy>(to, from, CopyShape{size})));
}

CUresult api::cuMemcpyHtoD(CUdeviceptr destination, const void *source, std::size_t size) {
    current_context();
    require(size == 0 || !is_pageable(destination));
    return copy(destination, to_address(source), size, CU_STREAM_LEGACY, CopyCall::blocking);
}

CUresult api::cuMemcpyDtoH(void *destination, CUdeviceptr source, std::size_t size) {
    current_context();
    require(size == 0 || !is_pageable(source));
    return copy(to_address(destination), source, size, CU_STREAM_LEGACY, CopyCall::blocking);
}

} // namespace gpumem::sim
