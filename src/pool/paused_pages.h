// Takes a region's pages from under its blocks, and puts new ones there.
#pragma once

#include "pool/pool.h"

namespace gpumem {

/// The pool's side of one pause or one resume. The region must be closed, with no work pending on
/// it. While this lives, the region's pages change only through it.
class PausedPages {
public:
    /// Adjacent pages of one size. A pause or a resume goes a run at a time, beside its copies.
    struct Run {
        Range range;
        PageStore *store;
    };

    /// Gives the region's idle pages back first.
    explicit PausedPages(Pool &part);
    PausedPages(const PausedPages &) = delete;
    PausedPages &operator=(const PausedPages &) = delete;
    ~PausedPages();

    /// The pages that the driver has, or those that it has not, in the order of their addresses.
    std::vector<Run> list(bool present);

    /// Gives the pages of a run that are there back to the driver.
    void remove(Run run) noexcept;

    /// Takes room within the limit for the runs that are to be restored. False if that or the
    /// device has too little.
    bool take_room(uint64_t bytes);
    /// False if the driver has no more. The run may then be partly there, as after an exception.
    bool restore(Run run);

    static uint64_t present_bytes(Pool &part);

    /// The ways to make room for `bytes`, in the order in which an allocation tries them. No
    /// PausedPages may live meanwhile. False if `step` is past the last.
    static bool relieve(Pool &part, uint64_t bytes, int step);
    [[noreturn]] static void fail_for_memory(Pool &part, uint64_t bytes);

private:
    Pool &part_;
    uint64_t unused_room_ = 0; // counted as reserved
};

} // namespace gpumem
