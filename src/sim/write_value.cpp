// cuStreamWriteValue32, with which a stream reports how far it has come.
#include "sim/api.h"
#include "sim/regions.h"
#include "sim/stream.h"

namespace gpumem::sim {
namespace {

class ValueWrite final : public Work {
public:
    ValueWrite(const Operand &destination, std::uint32_t value)
        : destination_(destination), value_(value) {}

    CUresult check(std::uint64_t queued) const override {
        return destination_.is_accessible(queued) ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS;
    }

    bool is_brief() const override { return true; }
    bool is_instant() const override { return true; }
    std::size_t weight() const override { return 0; }

    // Atomic, because the host may be watching the word.
    void run() const override {
        std::atomic_ref(*to_pointer<std::uint32_t *>(destination_.address())).store(value_);
    }

private:
    Operand destination_;
    std::uint32_t value_;
};

} // namespace

// It has no weight and is not paced, so watching a stream does not change when its work runs.
CUresult api::cuStreamWriteValue32(CUstream handle, CUdeviceptr address, cuuint32_t value,
                                   unsigned flags) {
    Stream &stream = stream_for_work(handle);
    require(flags == CU_STREAM_WRITE_VALUE_DEFAULT ||
            flags == CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER);
    const Region *region = region_at(address);
    require(region != nullptr && region->kind != MemoryKind::managed &&
            address % sizeof value == 0);
    const Operand destination(address, sizeof value, Operand::Use::write, *stream.context().device);
    submit(stream, std::make_shared<ValueWrite>(destination, value));
    return CUDA_SUCCESS;
}

} // namespace gpumem::sim
