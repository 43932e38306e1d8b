#include "base/worker.h"

#include "base/error_store.h"
#include "base/immortal.h"
#include "base/process.h"
#include "base/thread.h"

#include <cxxabi.h>
#include <utility>

namespace gpumem {
namespace {

constexpr auto shortest_poll = std::chrono::microseconds(20);
constexpr auto longest_poll = std::chrono::microseconds(1000);

thread_local ReleaseScope *innermost_scope = nullptr;
thread_local int tasks_held = 0;
thread_local const Worker *this_threads_worker = nullptr;

bool is_ready(Task &task) noexcept {
    bool ready = false;
    deferring_errors([&] { ready = task.is_ready(); });
    return ready;
}

void run(std::unique_ptr<Task> task) {
    try {
        task->run();
    } catch (const abi::__forced_unwind &) {
        throw; // Python ends a thread that calls into it while it shuts down.
    } catch (...) {
        queue_error(Error::current());
    }
}

} // namespace

/// One by one, as a chain of destructors could overflow the stack.
TaskQueue::~TaskQueue() {
    while (!empty()) {
        pop();
    }
}

void TaskQueue::push(std::unique_ptr<Task> task) noexcept {
    std::unique_ptr<Task> &place = empty() ? first_ : last_->next_;
    last_ = task.get();
    place = std::move(task);
}

std::unique_ptr<Task> TaskQueue::pop() noexcept {
    std::unique_ptr<Task> task = std::move(first_);
    first_ = std::move(task->next_);
    return task;
}

void TaskQueue::append(TaskQueue &other) noexcept {
    while (!other.empty()) {
        push(other.pop());
    }
}

void TaskQueue::move_ready_to(TaskQueue &ready) {
    TaskQueue unasked;
    unasked.append(*this);
    try {
        while (!unasked.empty()) {
            TaskQueue &destination = unasked.first_->is_ready() ? ready : *this;
            destination.push(unasked.pop());
        }
    } catch (...) {
        append(ready);
        append(unasked);
        throw;
    }
}

bool TaskQueue::are_all_ready() {
    Task *task = first_.get();
    while (task != nullptr && task->is_ready()) {
        task = task->next_.get();
    }
    return task == nullptr;
}

Worker &Worker::callbacks() noexcept {
    static Immortal<Worker> worker("gpumem-callback");
    return *worker;
}

Worker &Worker::releases() noexcept {
    static Immortal<Worker> worker("gpumem-release");
    return *worker;
}

void Worker::start() {
    const std::lock_guard lock(mutex_);
    if (!started_) {
        start_thread(name_, [this] { serve(); });
        started_ = true;
    }
}

void Worker::post(std::unique_ptr<Task> task) noexcept {
    {
        const std::lock_guard lock(mutex_);
        incoming_.push(std::move(task));
    }
    posted_.notify_one();
    deferring_errors([this] { start(); });
}

bool Worker::is_this_thread() const noexcept {
    return this_threads_worker == this;
}

void Worker::serve() {
    this_threads_worker = this;
    auto pause = shortest_poll;
    while (process::is_running()) {
        {
            // A condition variable takes only the plain mutex, and no other lock is held here.
            std::unique_lock<std::mutex> lock(mutex_);
            const auto has_news = [this] { return !incoming_.empty(); };
            if (waiting_.empty() && lines_.empty()) {
                posted_.wait(lock, has_news);
            } else {
                posted_.wait_for(lock, pause, has_news);
            }
            while (has_news()) {
                waiting_.push(incoming_.pop());
            }
        }
        pause = run_ready_tasks() ? shortest_poll : std::min(pause * 5 / 4, longest_poll);
    }
}

bool Worker::run_ready_tasks() {
    bool any_ran = false;
    lines_.serve_heads(SIZE_MAX, [&](std::unique_ptr<Task> &task) -> std::optional<PlaceInLine> {
        const process::BackgroundWork work;
        if (process::is_running() && is_ready(*task)) {
            run(std::move(task));
            any_ran = true;
        } else if (task->place_in_line().line != 0) {
            return task->place_in_line();
        } else {
            waiting_.push(std::move(task));
        }
        return std::nullopt;
    });
    return run_or_line_up() || any_ran;
}

bool Worker::run_or_line_up() {
    bool any_ran = false;
    bool lacks_memory = false; // Then a task cannot be lined up, and none may pass it.
    TaskQueue unready;
    while (!waiting_.empty()) {
        const process::BackgroundWork work;
        std::unique_ptr<Task> task = waiting_.pop();
        const uint64_t line = task->place_in_line().line;
        const bool must_queue = line != 0 && (lacks_memory || lines_.has_line(line));
        if (!must_queue && process::is_running() && is_ready(*task)) {
            run(std::move(task));
            any_ran = true;
            continue;
        }
        try {
            if (task->place_in_line().line != 0 && !lacks_memory) {
                lines_.add(task->place_in_line(), task);
                continue;
            }
        } catch (const std::bad_alloc &) {
            lacks_memory = true;
        }
        unready.push(std::move(task));
    }
    waiting_.append(unready);
    return any_ran;
}

ReleaseScope::ReleaseScope() noexcept : outer_(std::exchange(innermost_scope, this)) {}

ReleaseScope::~ReleaseScope() {
    innermost_scope = outer_;
    while (!tasks_.empty()) {
        std::unique_ptr<Task> task = tasks_.pop();
        Worker &worker = *task->fallback_;
        worker.post(std::move(task));
    }
}

ReleaseScope::Hidden::Hidden() noexcept : scope_(std::exchange(innermost_scope, nullptr)) {}

ReleaseScope::Hidden::~Hidden() {
    innermost_scope = scope_;
}

void ReleaseScope::finish() {
    // One release can set off the next: an adopted buffer may be its context's last child.
    while (!tasks_.empty()) {
        std::unique_ptr<Task> task = tasks_.pop();
        ++tasks_held;
        const bool ready = is_ready(*task);
        --tasks_held;
        if (ready) {
            run(std::move(task));
        } else {
            Worker &worker = *task->fallback_;
            worker.post(std::move(task));
        }
    }
}

bool ReleaseScope::is_holding_a_task() noexcept {
    return tasks_held != 0;
}

void ReleaseScope::release(std::unique_ptr<Task> task, Worker &worker) noexcept {
    if (innermost_scope == nullptr) {
        worker.post(std::move(task));
    } else {
        task->fallback_ = &worker;
        innermost_scope->tasks_.push(std::move(task));
    }
}

} // namespace gpumem
