#include "pool/virtual_memory.h"

#include "base/address_space.h"
#include "base/process.h"
#include "driver/device_query.h"

#include <fcntl.h>
#include <unistd.h>

namespace gpumem {
namespace {

std::atomic<bool> has_failed_to_unmap{false};

// CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, which older headers lack.
constexpr int host_mapping_attribute = 141;

bool has_entry_points(const Driver &driver) {
    return driver.cuMemGetAllocationGranularity != nullptr &&
           driver.cuMemAddressReserve != nullptr && driver.cuMemAddressFree != nullptr &&
           driver.cuMemCreate != nullptr && driver.cuMemRelease != nullptr &&
           driver.cuMemMap != nullptr && driver.cuMemUnmap != nullptr &&
           driver.cuMemSetAccess != nullptr;
}

} // namespace

std::optional<VirtualMemory> VirtualMemory::find(Device &device, MemoryKind kind) {
    const auto attribute = [&](int which) {
        return device_attribute_or(device.driver(), device.raw(), which, 0);
    };
    if (kind == MemoryKind::managed || !has_entry_points(device.driver()) ||
        attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) == 0) {
        return std::nullopt;
    }

    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    if (kind == MemoryKind::pinned) {
        if (attribute(host_mapping_attribute) == 0) {
            return std::nullopt;
        }
        properties.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
        properties.location.id = std::max(attribute(CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID), 0);
    } else {
        properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
        properties.location.id = device.raw();
        // Both cost nothing, and cannot be added later: another process can then read the pages
        // after a fault, and network cards can reach them as they can reach cuMemAlloc's.
        if (attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) != 0) {
            properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        }
        properties.allocFlags.gpuDirectRDMACapable =
            attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) != 0 ? 1 : 0;
    }
    // Some drivers refuse a feature that their attributes promise. Rescue counts for more than
    // RDMA.
    const bool offers_export = properties.requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE;
    const bool offers_rdma = properties.allocFlags.gpuDirectRDMACapable != 0;
    for (const bool exports : {true, false}) {
        for (const bool rdma : {true, false}) {
            if ((exports && !offers_export) || (rdma && !offers_rdma)) {
                continue;
            }
            properties.requestedHandleTypes =
                exports ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE;
            properties.allocFlags.gpuDirectRDMACapable = rdma ? 1 : 0;
            if (VirtualMemory memory(device, properties); memory.works()) {
                return memory;
            }
        }
    }
    return std::nullopt;
}

VirtualMemory::VirtualMemory(Device &device, const CUmemAllocationProp &properties)
    : device_(&device), properties_(properties) {
    add_peer(device.raw());
    if (is_on_host()) {
        grants_.push_back({properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
    }
}

bool VirtualMemory::add_peer(CUdevice peer) {
    const auto is_granted = [peer](const CUmemAccessDesc &grant) {
        return grant.location.type == CU_MEM_LOCATION_TYPE_DEVICE && grant.location.id == peer;
    };
    if (std::any_of(grants_.begin(), grants_.end(), is_granted)) {
        return false;
    }
    grants_.push_back({{CU_MEM_LOCATION_TYPE_DEVICE, peer}, access_});
    return true;
}

void VirtualMemory::forbid_writes() noexcept {
    access_ = CU_MEM_ACCESS_FLAGS_PROT_READ;
    for (CUmemAccessDesc &grant : grants_) {
        grant.flags = access_;
    }
}

/// Tries one page. A device that is merely full has refused nothing, but a container's limit on
/// host pages looks the same as a shortage, and lasts.
bool VirtualMemory::works() {
    const DeviceScope scope(*device_);
    std::optional<Page> page;
    Range addresses;
    bool is_mapped = false;
    Error refusal;
    try {
        device_->check(device_->driver().cuMemGetAllocationGranularity(
                           &granularity_, &properties_, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
                       "cuMemGetAllocationGranularity");
        page = create(granularity_);
        addresses = page ? reserve_up_to(granularity_, granularity_, granularity_) : Range{};
        is_mapped = !addresses.empty() && map(addresses, *page);
        if (is_mapped) {
            grant_access(addresses);
        }
    } catch (...) {
        refusal = Error::current();
    }

    if (is_mapped) {
        unmap(addresses);
    }
    if (!addresses.empty()) {
        unreserve(addresses);
    }
    if (page) {
        release(*page);
    }
    if (refusal.is_fatal() || refusal.status() == GPUMEM_ERROR_OUT_OF_HOST_MEMORY) {
        throw Error(refusal);
    }
    return refusal.status() == GPUMEM_SUCCESS && (page || !is_on_host());
}

bool VirtualMemory::is_on_host() const noexcept {
    return properties_.location.type != CU_MEM_LOCATION_TYPE_DEVICE;
}

uint64_t VirtualMemory::capacity() const noexcept {
    if (!is_on_host()) {
        return device_->total_bytes();
    }
    return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) *
           static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
}

Range VirtualMemory::reserve_up_to(uint64_t size, uint64_t least, uint64_t alignment) const {
    if (size > least) {
        size = std::min(size, align_down(address_allowance(), alignment));
    }
    for (;; size /= 2) {
        size = align_up(std::max(size, least), alignment);
        CUdeviceptr address = 0;
        const CUresult result =
            device_->driver().cuMemAddressReserve(&address, size, alignment, 0, 0);
        if (is_sticky(result)) {
            device_->check(result, "cuMemAddressReserve");
        }
        if (result == CUDA_SUCCESS) {
            return {address, address + size};
        }
        if (size <= std::max(align_up(least, alignment), 2 * alignment)) {
            return {};
        }
    }
}

void VirtualMemory::unreserve(Range range) const noexcept {
    give_back("cuMemAddressFree", [range](const Driver &driver) {
        return driver.cuMemAddressFree(range.begin, range.size());
    });
}

std::optional<VirtualMemory::Page> VirtualMemory::create(uint64_t size) const {
    Page page = 0;
    if (!succeeded(device_->driver().cuMemCreate(&page, size, &properties_, 0), "cuMemCreate")) {
        return std::nullopt;
    }
    return page;
}

void VirtualMemory::release(Page page) const noexcept {
    give_back("cuMemRelease", [page](const Driver &driver) { return driver.cuMemRelease(page); });
}

void VirtualMemory::require_sharing() const {
    const Driver &driver = device_->driver();
    if (driver.cuMemExportToShareableHandle == nullptr ||
        driver.cuMemImportFromShareableHandle == nullptr ||
        properties_.requestedHandleTypes == CU_MEM_HANDLE_TYPE_NONE) {
        fail(GPUMEM_ERROR_UNSUPPORTED, "device ", device_->ordinal(),
             " or its driver cannot share pages with another process");
    }
}

Descriptor VirtualMemory::export_page(const MappedPage &page) const {
    if (page.descriptor >= 0) {
        Descriptor copy(fcntl(page.descriptor, F_DUPFD_CLOEXEC, 0));
        if (!copy) {
            fail(GPUMEM_ERROR_IO, "cannot copy a page's descriptor: ", system_error_text());
        }
        return copy;
    }
    require_sharing();
    const Driver &driver = device_->driver();
    int number = -1;
    driver.check(driver.cuMemExportToShareableHandle(&number, page.page,
                                                     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
                 "cuMemExportToShareableHandle");
    return Descriptor(number);
}

VirtualMemory::Page VirtualMemory::import_page(const Descriptor &file) const {
    const Driver &driver = device_->driver();
    if (driver.cuMemImportFromShareableHandle == nullptr) {
        fail(GPUMEM_ERROR_UNSUPPORTED, "the driver lacks cuMemImportFromShareableHandle");
    }
    Page page = 0;
    device_->check(driver.cuMemImportFromShareableHandle(&page, to_pointer(file.get()),
                                                         CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
                   "cuMemImportFromShareableHandle");
    return page;
}

bool VirtualMemory::map(Range range, Page page) const {
    const Driver &driver = device_->driver();
    CUresult result = driver.cuMemMap(range.begin, range.size(), 0, page, 0);
    // A mapping that the driver refused to undo would otherwise be in the way for good.
    if (result == CUDA_ERROR_INVALID_VALUE && has_failed_to_unmap &&
        driver.cuMemUnmap(range.begin, range.size()) == CUDA_SUCCESS) [[unlikely]] {
        result = driver.cuMemMap(range.begin, range.size(), 0, page, 0);
    }
    return succeeded(result, "cuMemMap");
}

bool VirtualMemory::grant_access(Range range) const {
    const CUresult result =
        device_->driver().cuMemSetAccess(range.begin, range.size(), grants_.data(), grants_.size());
    // WSL2 reports a shortage in this call as "not ready".
    return result != CUDA_ERROR_NOT_READY && succeeded(result, "cuMemSetAccess");
}

void VirtualMemory::unmap(Range range) const noexcept {
    give_back("cuMemUnmap", [range](const Driver &driver) {
        const CUresult result = driver.cuMemUnmap(range.begin, range.size());
        if (result != CUDA_SUCCESS) {
            has_failed_to_unmap = true;
        }
        return result;
    });
}

bool VirtualMemory::succeeded(CUresult result, const char *action) const {
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        return false;
    }
    device_->check(result, action);
    return true;
}

/// These calls belong to no context, so they need none to be current.
template <typename Call>
void VirtualMemory::give_back(const char *action, Call &&call) const noexcept {
    if (process::is_running()) {
        deferring_errors([&] { device_->check(call(device_->driver()), action); });
    }
}

} // namespace gpumem
