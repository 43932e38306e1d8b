// Memory as physical pages mapped into reserved address space.
#pragma once

#include "pool/virtual_memory.h"

namespace gpumem {

class MappedBacking final : public Backing {
public:
    explicit MappedBacking(const VirtualMemory &memory);
    ~MappedBacking() override;

    /// Reserves the first addresses. False if the driver refuses even a few.
    bool start();

    Allocation supply(Arena &arena, SizeClass size_class, const Request &request, uint64_t room,
                      PendingWork &heir) override;
    void release_idle(Arena &arena, uint64_t keep_bytes,
                      std::unique_lock<std::mutex> &pool_lock) override;

private:
    /// The addresses and pages of one size class.
    struct Space {
        uint64_t page_size = 0;
        std::vector<Range> reservations;
        std::map<uint64_t, VirtualMemory::Page> pages; // by address
    };

    Space &space(SizeClass size_class) noexcept { return spaces_[static_cast<int>(size_class)]; }
    bool reserve(Space &space, uint64_t needed);
    static Range find_addresses(const Space &space, const BlockHeap &heap, uint64_t hole_size);
    bool map_new_pages(Space &space, Range range);
    void release_pages(Space &space, Range range) noexcept;

    VirtualMemory memory_;
    std::array<Space, size_classes.size()> spaces_;
};

} // namespace gpumem
