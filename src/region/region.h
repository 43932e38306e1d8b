// A named part of a context's device pool, which can be paused and resumed.
#pragma once

#include "memory/context_memory.h"
#include "pool/paused_pages.h"
#include "region/saved_bytes.h"

namespace gpumem {

class Region {
public:
    Region(ContextMemory &context_memory, std::string name);

    ContextMemory &context_memory() const noexcept { return context_memory_; }
    const std::string &name() const noexcept { return state_.name(); }
    Pool &part() noexcept { return part_; }

    void pause(bool discards);
    void resume(bool keeps_host_memory);
    gpumem_region_info_t info();

    /// For a rescue. If the range's bytes are on the host and not on the device, this gives them to
    /// `append` in order, and returns true. Makes no driver call.
    bool read_saved(Range range, const std::function<void(const char *, uint64_t)> &append);

private:
    class Turn;
    class Copies;
    using Run = PausedPages::Run;

    /// Splits the time of a pause or a resume among the figures of gpumem_region_info_t.
    class Phases {
    public:
        enum Phase : uint8_t { prepare, host, pages, copy };

        void start() noexcept;
        /// Gives the time since the last call to that phase.
        void count(Phase phase) noexcept;
        uint64_t nanoseconds(Phase phase) const noexcept { return totals_[phase]; }

    private:
        std::chrono::steady_clock::time_point last_;
        std::array<std::atomic<uint64_t>, 4> totals_{};
    };

    void wait_for_work();
    void refuse_during_capture(const char *verb);
    std::vector<Mark> queue_downloads(Copies &copies, std::span<const Run> runs);
    void remove_saved_pages(PausedPages &pages, std::span<const Run> runs,
                            std::span<const Mark> downloads);
    /// Gives 0, or the bytes that it found no room for.
    uint64_t try_restoring();

    ContextMemory &context_memory_;
    Device &device_;
    RegionState state_;
    Phases phases_;

    /// The thread whose turn it is to pause, resume or rescue. A turn guards the next three.
    std::atomic<std::thread::id> busy_thread_;
    std::atomic<uint32_t> flags_{0}; // GPUMEM_REGION_*
    HostMemory host_memory_;
    SavedBytes saved_;

    Pool part_; // last, since nothing may fail once the device pool has listed it
};

} // namespace gpumem
