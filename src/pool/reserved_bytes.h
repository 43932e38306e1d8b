// The account of the physical memory that a pool holds.
#pragma once

#include "trace/writer.h"

#include <algorithm>
#include <atomic>

namespace gpumem {

/// Readable with no lock.
class ReservedBytes {
public:
    explicit ReservedBytes(bool is_traced) noexcept : is_traced_(is_traced) {}
    uint64_t reserved() const noexcept { return reserved_; }
    /// What other allocators supply. Only the peak includes it.
    uint64_t outside() const noexcept { return outside_; }
    uint64_t peak() const noexcept { return peak_; }
    uint64_t remapped() const noexcept { return remapped_; }

    uint64_t room_below(uint64_t total) const noexcept {
        return total - std::min(total, reserved());
    }

    // The pool's mutex must be held for these three.
    void note_reserved(uint64_t bytes) noexcept {
        peak_ = std::max(peak(), (reserved_ += bytes) + outside());
        trace(bytes);
    }
    void set_outside(uint64_t bytes) noexcept {
        outside_ = bytes;
        peak_ = std::max(peak(), reserved() + bytes);
    }
    void reset_peak() noexcept { peak_ = reserved() + outside(); }

    void note_released(uint64_t bytes) noexcept {
        reserved_ -= bytes;
        trace(0 - bytes);
    }
    void note_remapped(uint64_t bytes) noexcept { remapped_ += bytes; }

private:
    void trace(uint64_t change) const noexcept {
        if (is_traced_ && change != 0) {
            trace_writer::change_reserved(change);
        }
    }

    bool is_traced_;
    std::atomic<uint64_t> reserved_{0};
    std::atomic<uint64_t> outside_{0};
    std::atomic<uint64_t> peak_{0};
    std::atomic<uint64_t> remapped_{0};
};

} // namespace gpumem
