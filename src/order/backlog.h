// Bounds the bytes that one stream's queued work holds on to.
#pragma once

#include "base/lock_order.h"
#include "order/mark.h"

#include <list>
#include <mutex>

namespace gpumem {

class Backlog {
public:
    /// Waits until the work that has not ended holds at most `bytes`.
    void shrink_to(uint64_t bytes) {
        for (std::unique_lock lock(mutex_); total_ > bytes;) {
            const Entry oldest = entries_.front();
            lock.unlock();
            oldest.mark.wait(Deadline::interruptible());
            lock.lock();
            drop_done();
        }
    }

    void add(Mark mark, uint64_t bytes) {
        const std::lock_guard lock(mutex_);
        drop_done();
        entries_.push_back({mark, bytes});
        total_ += bytes;
    }

private:
    struct Entry {
        Mark mark;
        uint64_t bytes;
    };

    void drop_done() noexcept {
        for (; !entries_.empty() && entries_.front().mark.is_known_done(); entries_.pop_front()) {
            total_ -= entries_.front().bytes;
        }
    }

    Mutex<LockRank::leaf> mutex_;
    std::list<Entry> entries_;
    uint64_t total_ = 0;
};

} // namespace gpumem
