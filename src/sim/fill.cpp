// The memset calls.
#include "sim/api.h"
#include "sim/copy.h"
#include "sim/regions.h"
#include "sim/stream.h"

#include <algorithm>
#include <cstring>

namespace gpumem::sim {
namespace {

struct Rows {
    std::uint64_t count;
    std::uint64_t bytes; // in each
    std::uint64_t pitch;
};

template <typename Element>
class Fill final : public Work {
public:
    Fill(const Operand &destination, Element value, const Rows &rows, bool is_in_pages)
        : destination_(destination), value_(value), rows_(rows), is_in_pages_(is_in_pages) {}

    CUresult check(std::uint64_t queued) const override {
        return destination_.is_accessible(queued) ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS;
    }

    bool is_brief() const override { return rows_.count * rows_.bytes <= brief_bytes; }

    void run() const override {
        for (std::uint64_t row = 0; row < rows_.count; ++row) {
            fill_row(destination_.address() + row * rows_.pitch);
        }
    }

private:
    void fill_row(Address start) const {
        if (value_ == 0 && is_in_pages_ && rows_.bytes > brief_bytes) {
            zero_sparsely(start, rows_.bytes);
            return;
        }
        // By doubling, which is fast in an unoptimised build too.
        auto *bytes = to_pointer<std::byte *>(start);
        std::memcpy(bytes, &value_, sizeof value_);
        for (std::uint64_t done = sizeof value_; done < rows_.bytes; done *= 2) {
            std::memcpy(bytes + done, bytes, std::min(done, rows_.bytes - done));
        }
    }

    Operand destination_;
    Element value_;
    Rows rows_;
    bool is_in_pages_;
};

template <typename Element>
CUresult fill(Address address, Element value, std::uint64_t width, std::uint64_t height,
              std::uint64_t pitch, CUstream handle) {
    Stream &stream = stream_for_work(handle);
    if (width == 0 || height == 0) {
        return CUDA_SUCCESS;
    }
    const Rows rows{height, checked_offset(width, sizeof value, 0), pitch};
    const std::uint64_t extent = checked_offset(height - 1, pitch, rows.bytes);
    require(address % sizeof value == 0);
    require(height == 1 || (pitch >= rows.bytes && pitch % sizeof value == 0));
    const Region *region = region_at(address);
    require(region != nullptr);
    // A fill of mapped host memory must stay inside one mapping.
    require(region->kind != MemoryKind::mapped || !region->is_on_host() ||
            extent <= region->end() - address);

    const Operand destination(address, extent, Operand::Use::write, *stream.context().device);
    return pace(submit(stream, std::make_shared<Fill<Element>>(destination, value, rows,
                                                               region->pages != nullptr)));
}

} // namespace

CUresult api::cuMemsetD8Async(CUdeviceptr address, unsigned char value, std::size_t count,
                              CUstream stream) {
    return fill(address, value, count, 1, 0, stream);
}

CUresult api::cuMemsetD16Async(CUdeviceptr address, unsigned short value, std::size_t count,
                               CUstream stream) {
    return fill(address, value, count, 1, 0, stream);
}

CUresult api::cuMemsetD32Async(CUdeviceptr address, unsigned value, std::size_t count,
                               CUstream stream) {
    return fill(address, value, count, 1, 0, stream);
}

CUresult api::cuMemsetD2D32Async(CUdeviceptr address, std::size_t pitch, unsigned value,
                                 std::size_t width, std::size_t height, CUstream stream) {
    return fill(address, value, width, height, pitch, stream);
}

} // namespace gpumem::sim
