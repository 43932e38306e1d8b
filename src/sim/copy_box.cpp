// Strided copies of linear memory. There are no CUDA arrays.
#include "sim/api.h"
#include "sim/copy.h"

namespace gpumem::sim {
namespace {

// The fields that CUDA_MEMCPY3D has for each end.
struct BoxEnd {
    CUmemorytype type;
    const void *host;
    CUdeviceptr device;
    std::uint64_t x;
    std::uint64_t y;
    std::uint64_t z;
    std::uint64_t pitch;
    std::uint64_t height;
};

Address base_of(const BoxEnd &end) {
    switch (end.type) {
    case CU_MEMORYTYPE_UNIFIED:
        return end.device;
    case CU_MEMORYTYPE_DEVICE:
        require(!is_pageable(end.device));
        return end.device;
    case CU_MEMORYTYPE_HOST: {
        const Region *region = region_at(to_address(end.host));
        require(region == nullptr || region->is_on_host() || region->kind == MemoryKind::managed);
        return to_address(end.host);
    }
    default:
        throw Failure{CUDA_ERROR_INVALID_VALUE};
    }
}

bool fits(std::uint64_t offset, std::uint64_t length, std::uint64_t room) {
    return offset <= room && length <= room - offset;
}

CopyEnd resolve(const BoxEnd &end, const CopyShape &shape, const Context &user) {
    // A pitch or a height may be left 0 only if no address depends on it.
    const bool uses_slices = shape.depth > 1 || end.z != 0;
    const bool uses_rows = uses_slices || shape.height > 1 || end.y != 0;
    require((end.pitch == 0 && !uses_rows) || fits(end.x, shape.width, end.pitch));
    require((end.height == 0 && !uses_slices) || fits(end.y, shape.height, end.height));
    require(end.pitch <=
            static_cast<std::uint64_t>(user.device->attribute(CU_DEVICE_ATTRIBUTE_MAX_PITCH)));

    const Address base = base_of(end);
    require(base != 0);
    const std::uint64_t first_row = checked_offset(end.z, end.height, end.y);
    const Address first = checked_offset(first_row, end.pitch, checked_offset(end.x, 1, base));
    require(is_pageable(first) == is_pageable(base));

    CopyEnd resolved = end_for(first, user);
    resolved.row_pitch = end.pitch;
    resolved.slice_pitch = checked_offset(end.height, end.pitch, 0);
    return resolved;
}

} // namespace

CUresult api::cuMemcpy3DAsync(const CUDA_MEMCPY3D *description, CUstream handle) {
    const Context context = stream_for_work(handle).context();
    require(description != nullptr);
    const CUDA_MEMCPY3D &box = *description;
    require(box.srcLOD == 0 && box.dstLOD == 0);
    require(box.reserved0 == nullptr && box.reserved1 == nullptr);
    if (box.WidthInBytes == 0 || box.Height == 0 || box.Depth == 0) {
        return CUDA_SUCCESS;
    }

    const CopyShape shape{box.WidthInBytes, box.Height, box.Depth};
    const BoxEnd to{box.dstMemoryType, box.dstHost, box.dstDevice, box.dstXInBytes,
                    box.dstY,          box.dstZ,    box.dstPitch,  box.dstHeight};
    const BoxEnd from{box.srcMemoryType, box.srcHost, box.srcDevice, box.srcXInBytes,
                      box.srcY,          box.srcZ,    box.srcPitch,  box.srcHeight};
    const auto work =
        std::make_shared<Copy>(resolve(to, shape, context), resolve(from, shape, context), shape);
    return queue_copy(work, handle, CopyCall::asynchronous);
}

} // namespace gpumem::sim
