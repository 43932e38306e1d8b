// The one way to give something back once the work on it has ended.
#pragma once

#include "base/worker.h"
#include "order/mark.h"

namespace gpumem {

/// A subclass says what it waits for, and releases in `run` or in its destructor. Where it is
/// handed decides who runs it: a Worker, a blocking free through ReleaseScope, or a ReleaseQueue.
class DeferredRelease : public Task {
public:
    bool is_ready() final;
    void run() override {}
    PlaceInLine place_in_line() const noexcept final { return place_; }

private:
    /// Adds the work that must end first. False if that cannot be told yet.
    virtual bool find_work(MarkSet &out) = 0;

    PlaceInLine place_;
};

/// Releases that need a wait for the whole device: unloading a module, and reusing a private pool's
/// chunk. Even on a background thread that wait would stall the program, so they are held until a
/// call that waits anyway.
class ReleaseQueue {
public:
    /// Needs no memory.
    void add(std::unique_ptr<DeferredRelease> release) noexcept;

    bool empty();
    bool are_all_ready();
    /// An interruption, or any other error, leaves them all here.
    void run_ready(Device &device);

    /// Runs all that it holds now, if `wait_for_all_work()` then returns true.
    template <typename Wait>
    void run_all_after(Wait &&wait_for_all_work) {
        TaskQueue taken;
        move(releases_, taken);
        try {
            if (!taken.empty() && wait_for_all_work()) {
                run(taken);
            }
        } catch (...) {
            move(taken, releases_);
            throw;
        }
        move(taken, releases_);
    }

private:
    void move(TaskQueue &from, TaskQueue &to) noexcept;
    static void run(TaskQueue &releases);

    Mutex<LockRank::resources> mutex_;
    TaskQueue releases_;
};

} // namespace gpumem
