// Another library's stream, whose work gpumem never sees.
#pragma once

#include "base/lock_order.h"
#include "stream/stream_set.h"

#include <optional>

namespace gpumem {

/// It may be asked about after the stream has been forgotten and destroyed.
class UntrackedStream final : public UntrackedWork {
public:
    UntrackedStream(StreamSet &streams, CUstream raw)
        : streams_(streams), stream_(std::in_place, streams.timelines(), raw) {}

    /// Marks the stream for the last time. From now on it is not touched.
    void forget();
    /// For a stream that was destroyed unannounced. The work on the whole device stands for its
    /// own.
    void abandon();

    /// Whether other code is capturing the stream, which can then not be forgotten.
    bool is_captured();

    Permit permit_marking() override;
    void mark(MarkSet &out) override;
    void wait() override;
    void mark_after_failure(MarkSet &out) override;
    bool is_idle() override;
    bool marks_end_unaided() const noexcept override {
        return !is_abandoned_ || streams_.device_work()->marks_end_unaided();
    }
    bool is_forgotten() override;
    bool is_over() override;

private:
    StreamSet &streams_;
    Mutex<LockRank::untracked_stream> mutex_;
    std::optional<Stream> stream_;
    std::optional<Mark> last_work_; // of a forgotten stream
    std::atomic<bool> is_abandoned_{false};
};

} // namespace gpumem
