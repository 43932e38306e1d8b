#include "support/folded_memory.h"

#include "support/raw_driver.h"

#include <sys/mman.h>
#include <unistd.h>

namespace gpumem::testing {
namespace {

constexpr std::size_t fold = std::size_t{16} << 20;

} // namespace

FoldedMemory::FoldedMemory(Side side, std::size_t size, const std::vector<std::size_t> &places,
                           std::size_t place_size)
    : side_(side), size_((size + fold - 1) / fold * fold) {
    std::vector<bool> is_own(size_ / fold);
    for (const std::size_t place : places) {
        is_own.at(place / fold) = true;
        is_own.at((place + place_size - 1) / fold) = true;
    }
    if (side == Side::host) {
        map_on_host(is_own);
    } else {
        map_on_device(is_own);
    }
}

FoldedMemory::~FoldedMemory() {
    if (side_ == Side::host) {
        munmap(start_, size_);
    } else {
        cuda().cuMemUnmap(device_pointer(start_), size_);
        cuda().cuMemAddressFree(device_pointer(start_), size_);
    }
}

void FoldedMemory::map_on_host(const std::vector<bool> &is_own) {
    constexpr int rights = PROT_READ | PROT_WRITE;
    start_ = static_cast<std::uint8_t *>(
        mmap(nullptr, size_, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    const int file = memfd_create("folded", MFD_CLOEXEC);
    bool mapped = start_ != MAP_FAILED && ftruncate(file, fold) == 0;
    for (std::size_t index = 0; mapped && index < is_own.size(); ++index) {
        mapped =
            is_own[index] || mmap(at(index * fold), fold, rights,
                                  MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) != MAP_FAILED;
    }
    close(file);
    expect(mapped, "cannot map the folded memory", OnFailure::stop);
}

void FoldedMemory::map_on_device(const std::vector<bool> &is_own) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    const auto create = [&] {
        CUmemGenericAllocationHandle page = 0;
        REQUIRE_CUDA(cuda().cuMemCreate(&page, fold, &properties, 0));
        return page;
    };
    CUdeviceptr start = 0;
    REQUIRE_CUDA(cuda().cuMemAddressReserve(&start, size_, 0, 0, 0));
    start_ = static_cast<std::uint8_t *>(as_address(start));

    // A released page lives on for as long as it is mapped.
    const CUmemGenericAllocationHandle shared = create();
    for (std::size_t index = 0; index < is_own.size(); ++index) {
        const CUmemGenericAllocationHandle page = is_own[index] ? create() : shared;
        REQUIRE_CUDA(cuda().cuMemMap(start + index * fold, fold, 0, page, 0));
        if (is_own[index]) {
            REQUIRE_CUDA(cuda().cuMemRelease(page));
        }
    }
    REQUIRE_CUDA(cuda().cuMemRelease(shared));
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    REQUIRE_CUDA(cuda().cuMemSetAccess(start, size_, &access, 1));
}

} // namespace gpumem::testing
