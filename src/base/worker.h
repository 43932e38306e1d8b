// Runs things once the GPU work that they wait for has ended.
#pragma once

#include "base/lock_order.h"
#include "base/waiting_lines.h"

#include <condition_variable>
#include <memory>
#include <mutex>

namespace gpumem {

class Worker;

/// Made ahead of need, so that a destructor can hand it on without allocating.
class Task {
public:
    Task() = default;
    Task(const Task &) = delete;
    Task &operator=(const Task &) = delete;
    virtual ~Task() = default;

    /// Never waits on a worker's thread.
    virtual bool is_ready() = 0;
    virtual void run() = 0;

    /// What it is known to be waiting for, if anything. A worker asks only the first task of each
    /// line, so tasks whose places never change run in the order of their places.
    virtual PlaceInLine place_in_line() const noexcept { return {}; }

private:
    friend class TaskQueue;
    friend class ReleaseScope;
    std::unique_ptr<Task> next_;
    Worker *fallback_ = nullptr;
};

class TaskQueue {
public:
    TaskQueue() = default;
    TaskQueue(const TaskQueue &) = delete;
    TaskQueue &operator=(const TaskQueue &) = delete;
    ~TaskQueue();

    bool empty() const noexcept { return first_ == nullptr; }
    void push(std::unique_ptr<Task> task) noexcept;
    std::unique_ptr<Task> pop() noexcept;
    void append(TaskQueue &other) noexcept;

    /// These two ask each task. If one throws, no task is lost.
    void move_ready_to(TaskQueue &ready);
    bool are_all_ready();

private:
    std::unique_ptr<Task> first_;
    Task *last_ = nullptr;
};

/// A thread that polls its tasks, and sleeps when it has none. It never blocks in the driver for
/// one task, which would hold up the rest and could not be interrupted at exit.
class Worker {
public:
    /// For the user's code.
    static Worker &callbacks() noexcept;
    /// For ending contexts. That can wait for the whole device, so it must not hold up callbacks.
    static Worker &releases() noexcept;

    explicit Worker(const char *name) noexcept : name_(name) {}

    /// Whether the caller is this worker's thread.
    bool is_this_thread() const noexcept;

    /// Call before accepting a task that must run, since `post` cannot report a failure to start.
    void start();
    void post(std::unique_ptr<Task> task) noexcept;

private:
    void serve();
    bool run_ready_tasks();
    bool run_or_line_up();

    const char *name_;
    Mutex<LockRank::leaf> mutex_;
    std::condition_variable posted_;
    bool started_ = false;
    TaskQueue incoming_;

    // These two are the thread's own.
    TaskQueue waiting_; // in no line
    WaitingLines<std::unique_ptr<Task>> lines_;
};

/// Lets a blocking free finish, before it returns, the releases that it sets off.
class ReleaseScope {
public:
    ReleaseScope() noexcept;
    ReleaseScope(const ReleaseScope &) = delete;
    ReleaseScope &operator=(const ReleaseScope &) = delete;
    /// Leaves what has not been run to the workers.
    ~ReleaseScope();

    /// Runs what is ready, the user's code included.
    void finish();

    /// Hides this thread's scope from the user's code. A release that such code set off would
    /// otherwise not start until that code had returned, and a wait for it there would never end.
    class Hidden {
    public:
        Hidden() noexcept;
        Hidden(const Hidden &) = delete;
        Hidden &operator=(const Hidden &) = delete;
        ~Hidden();

    private:
        ReleaseScope *scope_;
    };

    /// Whether this thread is in the middle of `finish`, asking a task whether it is ready. The
    /// user's wait callback can run there, and must not wait for that task.
    static bool is_holding_a_task() noexcept;

    /// Runs a task when this thread's scope finishes, if there is one and the task is ready by
    /// then. Otherwise `worker` runs it.
    static void release(std::unique_ptr<Task> task, Worker &worker) noexcept;

private:
    ReleaseScope *outer_;
    TaskQueue tasks_;
};

} // namespace gpumem
