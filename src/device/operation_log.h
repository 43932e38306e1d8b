// What a stream's operations in flight are, so that a fault can name them.
#pragma once

#include "base/spin_lock.h"

#include <array>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

namespace gpumem {

struct Operation {
    /// Static, or from `lasting_name`.
    const char *name;
    /// A kernel's grid and block. Zero for other work.
    std::array<uint32_t, 6> shape{};
    /// More to say of it, or null.
    const char *remark = nullptr;
};

/// A copy that is never freed. Equal names share one.
const char *lasting_name(const char *name);

class OperationLog {
public:
    /// `add_labels(add)` calls `add(label)` for each buffer. Records up to `done` may be dropped.
    /// Operations of one run share a number, and equal ones among them share a record.
    template <typename Labels>
    void append(uint64_t sequence, uint64_t done, const Operation &operation, Labels &&add_labels) {
        const std::lock_guard lock(lock_);
        if (ring_.empty() || at(count_).sequence > done) [[unlikely]] {
            grow();
        }
        Record &record = at(count_);
        record.sequence = sequence;
        record.name = operation.name;
        record.shape = operation.shape;
        record.repeats = 1;
        record.details.clear();
        add_labels([&](const char *label) {
            if (label != nullptr && *label != '\0') [[unlikely]] {
                add_label(record, label);
            }
        });
        if (operation.remark != nullptr) [[unlikely]] {
            record.details += operation.remark;
        }
        run_records_ = at(count_ - 1).sequence == sequence ? run_records_ : 0;
        for (uint64_t age = 1; age <= run_records_; ++age) {
            if (Record &earlier = at(count_ - age); earlier.is_like(record)) {
                ++earlier.repeats;
                record.sequence = 0;
                return;
            }
        }
        ++run_records_;
        ++count_;
    }

    /// A run is never known to be done while it lasts, so one of varied operations has to end.
    /// Only for the thread that appends.
    bool lets_run_go_on() const noexcept { return run_records_ < most_records_of_a_run; }

    /// For a new stream, which inherits no work.
    void start(std::string stream_name);

    struct Unfinished {
        std::string stream;
        struct Line {
            const char *name;
            std::string description;
        };
        std::vector<Line> lines; // in order; equal operations share the first one's
    };
    /// At most `most` of the operations after `done`.
    Unfinished unfinished(uint64_t done, size_t most);

private:
    static constexpr uint64_t most_records_of_a_run = 16;

    struct Record {
        uint64_t sequence = 0;
        const char *name = nullptr;
        std::array<uint32_t, 6> shape{};
        uint64_t repeats = 0;
        std::string details; // copied, since a buffer can be freed before its work has run

        bool is_like(const Record &other) const noexcept {
            return name == other.name && shape == other.shape && details == other.details;
        }
        std::string describe() const;
    };

    Record &at(uint64_t index) noexcept { return ring_[index & (ring_.size() - 1)]; }
    void grow();
    static void add_label(Record &record, const char *label);

    SpinLock<LockRank::leaf> lock_;
    uint64_t count_ = 0;
    uint64_t run_records_ = 0; // the latest, which share a number
    std::vector<Record> ring_; // a power of two long
    std::string stream_name_;
};

} // namespace gpumem
