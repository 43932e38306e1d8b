// Device memory that is named by its address, and ordered by its stream.
#pragma once

#include "pool/pool.h"

namespace gpumem {

/// One context's share. The addresses themselves are kept process-wide, so a free needs no context.
class Pointers {
public:
    Pointers(Pool &pool, TimelineSet &timelines) noexcept : pool_(pool), timelines_(timelines) {}

    Device &device() const noexcept { return *timelines_.device(); }

    uint64_t allocate(uint64_t size, CUstream stream);
    static void note_use(uint64_t address, CUstream stream);
    /// Returns the fatal status that is already known, or success.
    static gpumem_status_t free(uint64_t address);

    void forget(CUstream stream);
    /// A stream that is being captured cannot be forgotten yet: then this returns false.
    bool forget_all();

private:
    Arena &arena_of(CUstream stream);
    Arena *known_arena_of(CUstream stream);

    Pool &pool_;
    TimelineSet &timelines_;
    std::mutex mutex_;                              // for giving a stream an arena
    std::array<std::atomic<Arena *>, 64> recent_{}; // by a hash of the stream; checked before use
};

} // namespace gpumem
