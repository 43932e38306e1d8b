// The timelines of one context's streams.
#pragma once

#include "base/lock_order.h"
#include "base/recycled.h"
#include "order/timeline.h"

#include <list>

namespace gpumem {

/// A timeline stays here after its stream is gone, since its work may still be running. Once that
/// work and its callbacks are known to have ended, it costs nothing until the next stream takes it.
class TimelineSet {
public:
    class Entry {
    public:
        explicit Entry(std::shared_ptr<Device> device) { timeline->adopt(std::move(device)); }
        Entry(const Entry &) = delete;
        Entry &operator=(const Entry &) = delete;
        ~Entry() { timeline->retire(); }

        /// Ends a claim. It takes no lock, since a stream can end under any. It does nothing for an
        /// entry that is in no set.
        void give_back() noexcept;

        Recycled<Timeline> timeline;

    private:
        friend class TimelineSet;

        TimelineSet *set_ = nullptr;
        std::list<Entry>::iterator place_;
        Entry *next_given_back_ = nullptr;
    };

    explicit TimelineSet(std::shared_ptr<Device> device) noexcept : device_(std::move(device)) {}

    const std::shared_ptr<Device> &device() const noexcept { return device_; }

    /// A timeline with nothing in flight.
    Entry &claim();

    /// The end of all the work queued so far.
    MarkSet tails();

    /// The timelines that have a stream, or may have work or callbacks left.
    std::vector<Timeline *> all();

private:
    // These need the mutex.
    void collect_given_back() noexcept;
    void find_one_ended() noexcept;
    void set_aside_known_ended() noexcept;

    std::shared_ptr<Device> device_;
    std::atomic<Entry *> given_back_{nullptr}; // a stack of entries that are still in `in_use_`

    Mutex<LockRank::timeline_set> mutex_;
    std::list<Entry> in_use_;
    std::list<Entry> ending_; // with no stream; the first is the next to be asked about
    std::list<Entry> idle_;
};

} // namespace gpumem
