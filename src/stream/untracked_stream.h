// Another library's stream, whose work gpumem never sees.
#pragma once

#include "base/lock_order.h"
#include "stream/stream_set.h"
#include <optional>

namespace gpumem {

/// All that can be said of such work is "everything on the stream so far". The object serves one
/// CUstream after another, and may be asked about a stream that has been destroyed.
class UntrackedStream {
public:
    explicit UntrackedStream(StreamSet &streams) noexcept : streams_(streams) {}

    /// NULL is the legacy stream, which has a second name.
    static CUstream canonical(CUstream raw) noexcept {
        return raw == nullptr ? CU_STREAM_LEGACY : raw;
    }

    bool serves(CUstream raw) const noexcept { return raw_.load(std::memory_order_acquire) == raw; }

    /// Fails if it serves a stream, or if the work of the last one is still running.
    bool try_serve(CUstream raw);

    /// From now on the CUstream is not touched.
    void forget();

    /// Whether `mark` would be refused, because other code is capturing the stream.
    bool is_captured();
    /// Whether it is being captured, or might be by the time of a `mark`.
    bool may_be_captured();

    /// Adds a mark for everything that has been queued.
    void mark(MarkSet &out);

    /// For memory that has already been taken: if it cannot add a mark to each set, it waits.
    void mark_or_wait(std::initializer_list<MarkSet *> sets) noexcept;

    /// Later work on the stream starts after `marks`.
    void follow(const MarkSet &marks);

private:
    StreamSet &streams_;
    std::atomic<CUstream> raw_{nullptr};
    Mutex<LockRank::untracked_stream> mutex_;
    std::optional<Stream> stream_;
    std::optional<Mark> last_work_; // of a forgotten stream
};

} // namespace gpumem
