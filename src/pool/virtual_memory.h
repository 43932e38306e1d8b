// The driver's virtual memory calls, for one place that pages can be in.
#pragma once

#include "base/descriptor.h"
#include "base/range.h"
#include "device/device.h"
#include "pool/memory_kind.h"

#include <functional>
#include <optional>
#include <vector>

namespace gpumem {

struct MappedPage;

/// The releases here work after a fault and after a reset of the context, and never wait: the
/// caller sees to it that no work is pending. Their errors are deferred.
class VirtualMemory {
public:
    using Page = CUmemGenericAllocationHandle;

    /// Empty if this device and driver cannot map that kind of memory.
    static std::optional<VirtualMemory> find(Device &device, MemoryKind kind);

    Device &device() const noexcept { return *device_; }
    bool is_on_host() const noexcept;
    uint64_t granularity() const noexcept { return granularity_; }

    /// The most physical memory that there could be.
    uint64_t capacity() const noexcept;

    /// Asks for no more than `address_allowance`, and for less each time it is refused, but never
    /// for less than `least`. Empty if that is refused too.
    Range reserve_up_to(uint64_t size, uint64_t least, uint64_t alignment) const;
    void unreserve(Range range) const noexcept;

    /// Empty if the driver is out of memory.
    std::optional<Page> create(uint64_t size) const;
    void release(Page page) const noexcept;

    /// Fails unless pages can be exported here, and imported by the same driver.
    void require_sharing() const;
    /// For another process, which imports it. This works after a fault.
    Descriptor export_page(const MappedPage &page) const;
    Page import_page(const Descriptor &file) const;

    /// These two return false if the driver has no memory for its page tables.
    bool map(Range range, Page page) const;
    bool grant_access(Range range) const;
    void unmap(Range range) const noexcept;

    /// Later grants are for reading only.
    void forbid_writes() noexcept;

    /// Later grants include this device. False if they already did.
    bool add_peer(CUdevice peer);

    /// Whether the driver accepts such pages, with all the grants so far.
    bool works();

private:
    VirtualMemory(Device &device, const CUmemAllocationProp &properties);

    bool succeeded(CUresult result, const char *action) const;
    template <typename Call>
    void give_back(const char *action, Call &&call) const noexcept;

    Device *device_;
    CUmemAllocationProp properties_;
    uint64_t granularity_ = 0;
    CUmemAccess_flags access_ = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    std::vector<CUmemAccessDesc> grants_;
};

struct MappedPage {
    Range range;
    VirtualMemory::Page page;
    /// What an imported page came as. The driver does not export such a page again.
    int descriptor = -1;
};

using PageVisitor = std::function<void(const VirtualMemory &, const MappedPage &)>;

} // namespace gpumem
