// Batches of copies. A batch is one operation of its stream, and never makes the caller wait.
#include "sim/api.h"
#include "sim/copy.h"

#include <algorithm>
#include <random>
#include <span>

namespace gpumem::sim {
namespace {

class Batch final : public Work {
public:
    explicit Batch(std::vector<Copy> copies) : copies_(std::move(copies)) {
        // Last first is the order which a caller who relies on one least expects.
        std::reverse(copies_.begin(), copies_.end());
        if (settings().seed != 0) {
            std::shuffle(copies_.begin(), copies_.end(), std::mt19937_64(settings().seed));
        }
        for (const Copy &copy : copies_) {
            size_ += copy.size();
            staged_size_ += copy.staged_size();
        }
    }

    CUresult check(std::uint64_t queued) const override {
        for (const Copy &copy : copies_) {
            if (const CUresult result = copy.check(queued); result != CUDA_SUCCESS) {
                return result;
            }
        }
        return CUDA_SUCCESS;
    }

    bool is_brief() const override { return size_ <= brief_bytes; }

    void run() const override {
        for (const Copy &copy : copies_) {
            copy.run();
        }
    }

    std::size_t weight() const override { return Copy::weight_with(staged_size_); }

private:
    std::vector<Copy> copies_;
    std::uint64_t size_ = 0;
    std::uint64_t staged_size_ = 0;
};

// For each copy, whether its source must have been read by the time that the call returns.
std::vector<bool> sources_to_stage(std::span<const CUmemcpyAttributes> attributes,
                                   std::span<const std::size_t> firsts, std::size_t count) {
    std::vector<bool> staged;
    for (std::size_t run = 0; run < attributes.size(); ++run) {
        const CUmemcpySrcAccessOrder order = attributes[run].srcAccessOrder;
        const bool at_once = order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
        require(at_once || order == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM ||
                order == CU_MEMCPY_SRC_ACCESS_ORDER_ANY);
        require((attributes[run].flags & ~CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE) == 0);

        const std::size_t end = run + 1 < firsts.size() ? firsts[run + 1] : count;
        require(firsts[run] == staged.size() && firsts[run] < end && end <= count);
        staged.resize(end, at_once);
    }
    return staged;
}

} // namespace

// NOLINTBEGIN(readability-non-const-parameter): the signature is the driver's.
CUresult api::cuMemcpyBatchAsync(CUdeviceptr *destinations, CUdeviceptr *sources,
                                 std::size_t *sizes, std::size_t count,
                                 CUmemcpyAttributes *attributes, std::size_t *attribute_firsts,
                                 std::size_t attribute_count, CUstream handle) {
    // NOLINTEND(readability-non-const-parameter)
    const Stream &stream = stream_for_work(handle);
    require(!stream.is_legacy);
    if (stream.captured.is_open()) {
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED; // and the capture goes on
    }
    require(destinations != nullptr && sources != nullptr && sizes != nullptr);
    require(attributes != nullptr && attribute_firsts != nullptr);
    require(attribute_count != 0 && attribute_count <= count);
    const std::vector<bool> staged =
        sources_to_stage({attributes, attribute_count}, {attribute_firsts, attribute_count}, count);

    std::vector<Copy> copies;
    copies.reserve(count);
    for (std::size_t index = 0; index < count; ++index) {
        require(sizes[index] != 0);
        copies.emplace_back(end_for(destinations[index], stream.context()),
                            end_for(sources[index], stream.context()), CopyShape{sizes[index]});
    }
    for (std::size_t index = 0; index < count; ++index) {
        if (staged[index]) {
            copies[index].stage();
        }
    }
    return pace(submit(stream_for_work(handle), std::make_shared<Batch>(std::move(copies))));
}

} // namespace gpumem::sim
