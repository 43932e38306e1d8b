// Facts about advice and prefetches for managed memory.
#include "harness.h"

namespace gpumem::driver_tests {
namespace {

using Locations = std::vector<int>;

constexpr auto read_mostly = CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY;
constexpr auto preferred_location = CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION;
constexpr auto last_prefetch = CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION;

int hint(CUmem_range_attribute attribute, CUdeviceptr address, std::size_t size) {
    int value = 99;
    SUCCEEDS(cu().cuMemRangeGetAttribute(&value, sizeof value, attribute, address, size));
    return value;
}

Locations accessed_by(CUdeviceptr address, std::size_t size) {
    Locations locations(3);
    SUCCEEDS(cu().cuMemRangeGetAttribute(locations.data(), locations.size() * sizeof(int),
                                         CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, address, size));
    std::erase(locations, CU_DEVICE_INVALID);
    std::sort(locations.begin(), locations.end());
    return locations;
}

} // namespace

TEST_CASE("advice adds up, and each kind is withdrawn by itself", "[facts]") {
    Gpu gpu;
    const CUdeviceptr managed = gpu.managed(page);
    const auto advise = [&](CUmem_advise advice, int location) {
        SUCCEEDS(cu().cuMemAdvise(managed, page, advice, location));
    };
    advise(CU_MEM_ADVISE_UNSET_ACCESSED_BY, 0); // withdrawing what was never given is no error
    advise(CU_MEM_ADVISE_SET_READ_MOSTLY, 0);
    advise(CU_MEM_ADVISE_SET_PREFERRED_LOCATION, CU_DEVICE_CPU);
    advise(CU_MEM_ADVISE_SET_ACCESSED_BY, 0);
    advise(CU_MEM_ADVISE_SET_ACCESSED_BY, CU_DEVICE_CPU);
    CHECK(hint(read_mostly, managed, page) == 1);
    CHECK(hint(preferred_location, managed, page) == CU_DEVICE_CPU);
    CHECK(accessed_by(managed, page) == Locations{CU_DEVICE_CPU, 0});

    advise(CU_MEM_ADVISE_UNSET_READ_MOSTLY, 0);
    advise(CU_MEM_ADVISE_UNSET_ACCESSED_BY, CU_DEVICE_CPU);
    CHECK(hint(read_mostly, managed, page) == 0);
    CHECK(hint(preferred_location, managed, page) == CU_DEVICE_CPU);
    CHECK(accessed_by(managed, page) == Locations{0});
    advise(CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, 0);
    CHECK(hint(preferred_location, managed, page) == CU_DEVICE_INVALID);
}

TEST_CASE("advice covers whole pages, and a range has only what all its pages have", "[facts]") {
    Gpu gpu;
    const CUdeviceptr managed = gpu.managed(2 * page);
    STEP(cu().cuMemAdvise(managed + page + 8, 8, CU_MEM_ADVISE_SET_READ_MOSTLY, 0));
    STEP(cu().cuMemAdvise(managed + page + 8, 8, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, 0));
    CHECK(hint(read_mostly, managed + page, 256) == 1);
    CHECK(hint(preferred_location, managed + page, 256) == 0);
    CHECK(hint(read_mostly, managed + page, page) == 0);
    CHECK(hint(preferred_location, managed, page + 256) == CU_DEVICE_INVALID);
}

TEST_CASE("a prefetch is remembered and changes no bytes", "[facts]") {
    Gpu gpu;
    CUstream stream = gpu.stream();
    const CUdeviceptr managed = gpu.managed(page);
    *words_at(managed) = 5;
    CHECK(hint(last_prefetch, managed, page) == CU_DEVICE_INVALID);
    for (const int location : {0, int{CU_DEVICE_CPU}}) {
        STEP(cu().cuMemPrefetchAsync(managed, page, location, stream));
        STEP(cu().cuStreamSynchronize(stream));
        CHECK(hint(last_prefetch, managed, page) == location);
    }
    CHECK(*words_at(managed) == 5);
}

TEST_CASE("hints need managed memory, some bytes of it, and a real location", "[facts]") {
    Gpu gpu;
    const CUdeviceptr managed = gpu.managed(page);
    const CUdeviceptr device = gpu.device_words(1);
    constexpr auto prefer = CU_MEM_ADVISE_SET_PREFERRED_LOCATION;
    CHECK(cu().cuMemAdvise(device, 4, prefer, 0) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cu().cuMemAdvise(managed, 0, prefer, 0) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cu().cuMemAdvise(managed, 4, prefer, 99) != CUDA_SUCCESS);
    CHECK(cu().cuMemPrefetchAsync(device, 4, 0, nullptr) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cu().cuMemPrefetchAsync(managed, 0, 0, nullptr) == CUDA_ERROR_INVALID_VALUE);
    CHECK(cu().cuMemPrefetchAsync(managed, 4, 99, nullptr) != CUDA_SUCCESS);
}

TEST_CASE("a device that cannot migrate on demand takes no prefetch", "[simulator]") {
    NEEDS_SIMULATOR();
    const FreshSimulator fresh;
    Gpu gpu;
    const CUdeviceptr managed = gpu.managed(page);
    REQUIRE(CONTROL(set_attribute)(0, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 0) == 0);
    constexpr CUresult refused = CUDA_ERROR_INVALID_DEVICE;
    CHECK(cu().cuMemPrefetchAsync(managed, page, 0, nullptr) == refused);
    CHECK(cu().cuMemPrefetchAsync(managed, page, CU_DEVICE_CPU, nullptr) == refused);
    CHECK(cu().cuMemAdvise(managed, page, CU_MEM_ADVISE_SET_ACCESSED_BY, 0) == refused);
}

} // namespace gpumem::driver_tests
