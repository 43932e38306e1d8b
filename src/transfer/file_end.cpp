#include "transfer/file_end.h"

#include "base/deadline.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "transfer/copy_threads.h"

#include <cerrno>
#include <cstring>
#include <system_error>
#include <unistd.h>

namespace gpumem {

FileEnd::FileEnd(int descriptor, Extents extents, std::string failure)
    : descriptor_(descriptor), extents_(std::move(extents)), failure_(std::move(failure)),
      slots_(std::min<uint64_t>(CopyThreads::get().threads(), extents_.size() / piece_bytes + 1)) {
    const uint64_t slot_size = std::min(piece_bytes, extents_.size());
    slot_memory_ = std::make_unique_for_overwrite<char[]>(slots_.size() * slot_size);
    for (size_t index = 0; index < slots_.size(); ++index) {
        slots_[index].bytes = slot_memory_.get() + index * slot_size;
    }
}

void FileEnd::read(void *destination, uint64_t position, uint64_t size, HostCopy copy) noexcept {
    Slot &slot = take_slot();
    if (move_all(pread, slot.bytes, position, size, ended_early)) {
        copy(destination, slot.bytes, size);
    }
    slot.is_taken.store(false, std::memory_order_release);
}

void FileEnd::write(const void *source, uint64_t position, uint64_t size) noexcept {
    const NoWriteSignals no_signals;
    Slot &slot = take_slot();
    std::memcpy(slot.bytes, source, size);
    move_all(pwrite, slot.bytes, position, size, ENOSPC);
    slot.is_taken.store(false, std::memory_order_release);
}

void FileEnd::require_good() const {
    if (const int error = error_.load(); error == ended_early) {
        fail(GPUMEM_ERROR_IO, failure_, ": it ended early, so it has shrunk meanwhile");
    } else if (error != 0) {
        fail(GPUMEM_ERROR_IO, failure_, ": ", std::generic_category().message(error));
    }
}

/// A thread goes back to the slot that is in its cache, or else starts on an unused one. It waits
/// only if the cap on threads has been raised since the copy began.
FileEnd::Slot &FileEnd::take_slot() noexcept {
    const std::thread::id self = std::this_thread::get_id();
    Backoff backoff;
    for (bool takes_any = false;; takes_any = true, backoff.pause()) {
        for (Slot &slot : slots_) {
            const std::thread::id user = slot.last_user.load(std::memory_order_relaxed);
            if ((takes_any || user == self || user == std::thread::id()) &&
                !slot.is_taken.exchange(true, std::memory_order_acquire)) {
                slot.last_user.store(self, std::memory_order_relaxed);
                return slot;
            }
        }
    }
}

template <typename SystemCall>
bool FileEnd::move_all(SystemCall system_call, char *bytes, uint64_t position, uint64_t size,
                       int error_if_stuck) noexcept {
    extents_.for_each(position, size, [&](Range range, uint64_t skipped) {
        for (uint64_t done = 0; done < range.size() && error_ == 0;) {
            const ssize_t moved =
                system_call(descriptor_, bytes + skipped + done, range.size() - done,
                            static_cast<off_t>(range.begin + done));
            if (moved > 0) {
                done += moved;
            } else if (moved == 0 || errno != EINTR) {
                error_ = moved == 0 ? error_if_stuck : errno;
            }
        }
    });
    return error_ == 0;
}

} // namespace gpumem
