// A file as one end of a copy, which several threads read or write at once.
#pragma once

#include "transfer/extents.h"
#include "transfer/host_copy.h"

#include <atomic>
#include <memory>
#include <string>
#include <thread>

namespace gpumem {

/// It uses system calls and no memory map, so a file that shrinks cannot raise SIGBUS.
class FileEnd {
public:
    /// The most for one call of `read` or `write`. It is large enough that a dear system call, as
    /// in a sandbox, hardly counts, and small enough to stay in a processor's own cache.
    static constexpr uint64_t piece_bytes = 512 * kibibyte;

    /// The descriptor stays the caller's. `failure` opens any message, as in "cannot read x".
    FileEnd(int descriptor, Extents extents, std::string failure);

    // Each does nothing once one has failed.
    void read(void *destination, uint64_t position, uint64_t size, HostCopy copy) noexcept;
    void write(const void *source, uint64_t position, uint64_t size) noexcept;

    /// Throws IO if a read or a write has failed.
    void require_good() const;

private:
    /// The system reads and writes only these, and never the driver's memory, which a sandbox may
    /// not reach. The copy from here can also bypass the caches, where the link is slow on it.
    struct alignas(64) Slot {
        std::atomic<bool> is_taken{false};
        std::atomic<std::thread::id> last_user{};
        char *bytes = nullptr;
    };

    Slot &take_slot() noexcept;
    template <typename SystemCall>
    bool move_all(SystemCall system_call, char *bytes, uint64_t position, uint64_t size,
                  int error_if_stuck) noexcept;

    static constexpr int ended_early = -1;

    int descriptor_;
    Extents extents_;
    std::string failure_;
    std::vector<Slot> slots_;
    std::unique_ptr<char[]> slot_memory_;
    std::atomic<int> error_{0}; // a value of `errno`, or `ended_early`
};

} // namespace gpumem
