// Addresses of its own, with pages mapped side by side from their start.
#pragma once

#include "pool/quarantine.h"
#include "pool/virtual_memory.h"

#include <span>

namespace gpumem {

/// It does not own the pages, and has no lock. Its owner keeps the pages alive, and sees to it that
/// no work is pending on what is unmapped.
class MappedRange {
public:
    /// With a `quarantine`, the addresses go there in the end, and not back to the driver.
    MappedRange(VirtualMemory memory, std::shared_ptr<Quarantine> quarantine) noexcept
        : memory_(std::move(memory)), quarantine_(std::move(quarantine)) {}
    MappedRange(const MappedRange &) = delete;
    MappedRange &operator=(const MappedRange &) = delete;
    ~MappedRange();

    /// Call once. False if the driver grants no addresses.
    bool reserve(uint64_t size, uint64_t alignment);

    const VirtualMemory &memory() const noexcept { return memory_; }
    Range addresses() const noexcept { return addresses_; }
    std::span<const MappedPage> pages() const noexcept { return pages_; }
    uint64_t mapped_end() const noexcept {
        return pages_.empty() ? addresses_.begin : pages_.back().range.end;
    }

    /// Null if nothing is mapped there.
    const MappedPage *page_at(uint64_t address) const noexcept;

    /// Maps the pages after those that it has. If this throws, some of them may be mapped.
    void append(std::span<const MappedPage> pages);
    void unmap_from(uint64_t address) noexcept;

    /// Opens what is mapped, now and later, to another device.
    void admit(const Device &peer);

private:
    VirtualMemory memory_;
    std::shared_ptr<Quarantine> quarantine_;
    Range addresses_;
    std::vector<MappedPage> pages_;
};

} // namespace gpumem
