#include "pool/sanitizer_annotations.h"

#include "base/diagnostics.h"
#include "base/immortal.h"
#include "base/lock_order.h"

#include <map>
#include <mutex>

#if __has_include(<nvtx3/nvToolsExtMem.h>)
#include <nvtx3/nvToolsExtMem.h>

namespace gpumem::sanitizer_annotations {
namespace {

struct Announced {
    struct Slab {
        uint64_t end;
        nvtxMemHeapHandle_t heap;
    };

    nvtxMemHeapHandle_t heap_holding(Range block) const noexcept {
        const auto next = slabs.upper_bound(block.begin);
        return next != slabs.begin() && block.end <= std::prev(next)->second.end
                   ? std::prev(next)->second.heap
                   : nullptr;
    }

    nvtxDomainHandle_t domain = nvtxDomainCreateA("gpumem");
    Mutex<LockRank::leaf> mutex;
    std::map<uint64_t, Slab> slabs;
};

Announced &announced() noexcept {
    static Immortal<Announced> instance;
    return *instance;
}

template <typename Request>
Request nvtx_request() noexcept {
    Request request{};
    request.extCompatID = NVTX_EXT_COMPATID_MEM;
    request.structSize = sizeof request;
    return request;
}

void name_block(Range block, const char *label) noexcept {
    nvtxMemRegionNameDesc_t name{};
    name.regionRefType = NVTX_MEM_REGION_REF_TYPE_POINTER;
    name.region.pointer = to_pointer(block.begin);
    name.nameType = NVTX_MESSAGE_TYPE_ASCII;
    name.name.ascii = label;
    auto request = nvtx_request<nvtxMemRegionsNameBatch_t>();
    request.regionCount = 1;
    request.regionElementSize = sizeof name;
    request.regionElements = &name;
    nvtxMemRegionsName(announced().domain, &request);
}

} // namespace

void add_slab(Range slab) {
    const nvtxMemVirtualRangeDesc_t range{slab.size(), to_pointer(slab.begin)};
    auto request = nvtx_request<nvtxMemHeapDesc_t>();
    request.usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR;
    request.type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
    request.typeSpecificDescSize = sizeof range;
    request.typeSpecificDesc = &range;
    const std::lock_guard lock(announced().mutex);
    Announced::Slab &entry = announced().slabs[slab.begin];
    entry = {slab.end, nvtxMemHeapRegister(announced().domain, &request)};
}

void remove_slab(Range slab) noexcept {
    const std::lock_guard lock(announced().mutex);
    if (auto *const heap = announced().heap_holding(slab)) {
        nvtxMemHeapUnregister(announced().domain, heap);
    }
    announced().slabs.erase(slab.begin);
}

void add_block(Range block, const char *label) noexcept {
    const nvtxMemVirtualRangeDesc_t range{block.size(), to_pointer(block.begin)};
    auto request = nvtx_request<nvtxMemRegionsRegisterBatch_t>();
    request.regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
    request.regionCount = 1;
    request.regionDescElementSize = sizeof range;
    request.regionDescElements = &range;
    const std::lock_guard lock(announced().mutex);
    request.heap = announced().heap_holding(block);
    if (request.heap != nullptr) {
        nvtxMemRegionsRegister(announced().domain, &request);
        if (*label != '\0') {
            name_block(block, label);
        }
    }
}

void remove_block(Range block) noexcept {
    nvtxMemRegionRef_t region{};
    region.pointer = to_pointer(block.begin);
    auto request = nvtx_request<nvtxMemRegionsUnregisterBatch_t>();
    request.refType = NVTX_MEM_REGION_REF_TYPE_POINTER;
    request.refCount = 1;
    request.refElementSize = sizeof region;
    request.refElements = &region;
    const std::lock_guard lock(announced().mutex);
    if (announced().heap_holding(block) != nullptr) {
        nvtxMemRegionsUnregister(announced().domain, &request);
    }
}

} // namespace gpumem::sanitizer_annotations

#else

namespace gpumem::sanitizer_annotations {

void add_slab(Range /*slab*/) {
    static std::once_flag told;
    std::call_once(told, print_finding,
                   "this build lacks NVTX's memory interface (nvtx3/nvToolsExtMem.h), so "
                   "compute-sanitizer cannot see the bounds of pooled buffers");
}
void remove_slab(Range /*slab*/) noexcept {}
void add_block(Range /*block*/, const char * /*label*/) noexcept {}
void remove_block(Range /*block*/) noexcept {}

} // namespace gpumem::sanitizer_annotations

#endif
