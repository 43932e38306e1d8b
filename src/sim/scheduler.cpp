#include "sim/scheduler.h"

#include "sim/workers.h"

#include <algorithm>
#include <optional>
#include <random>

namespace gpumem::sim {
namespace {

constexpr std::size_t queue_capacity = 1024;

// The operations of one demand run one at a time, so that their order is repeatable. One that takes
// longer than this may be waiting for the others, so they start beside it.
constexpr Clock::duration turn_length = std::chrono::milliseconds(20);

struct Scheduler {
    std::map<std::uint64_t, std::shared_ptr<Queue>> busy;
    std::vector<Queue *> released; // the busy queues whose first operation is demanded
    std::condition_variable progress;
    std::optional<std::mt19937_64> random;
};

Scheduler &scheduler() {
    return immortal<Scheduler>();
}

bool is_seeded() {
    return settings().seed != 0;
}

std::size_t random_below(std::size_t bound) {
    std::optional<std::mt19937_64> &random = scheduler().random;
    if (!random) {
        random.emplace(settings().seed);
    }
    return (*random)() % bound;
}

std::size_t weight_of(const Operation &operation) {
    return operation.work ? operation.work->weight() : 1;
}

// ---- Running what has been demanded

// This can destroy the queue.
void finish_first(Queue &queue, CUresult result) {
    const OperationRef operation = std::move(queue.operations.front());
    queue.operations.pop_front();
    queue.weight -= weight_of(*operation);
    --queue.context.device->counts.queued;
    if (operation->demand != 0 && --queue.demanded == 0) {
        std::erase(scheduler().released, &queue);
    }

    operation->done = true;
    operation->result = result;
    operation->queue = nullptr;
    operation->dependencies.clear();
    operation->work.reset();
    if (operation->awaited) {
        scheduler().progress.notify_all();
    }
    if (queue.operations.empty()) {
        scheduler().busy.erase(std::uint64_t{queue.id});
    }
}

bool has_no_wait_left(const Operation &operation) {
    return std::all_of(operation.dependencies.begin(), operation.dependencies.end(),
                       [](const OperationRef &other) { return other->done; });
}

bool can_start(const Operation &operation) {
    const auto has_the_turn = [&](const Queue *queue) {
        const Operation &other = *queue->operations.front();
        return other.started && other.demand == operation.demand &&
               Clock::now() - other.time < turn_length;
    };
    const std::vector<Queue *> &released = scheduler().released;
    return !operation.started && has_no_wait_left(operation) &&
           std::none_of(released.begin(), released.end(), has_the_turn);
}

// The newest goes first: that is the order which a caller who forgot a wait least expects.
Queue *choose_next() {
    Queue *chosen = nullptr;
    std::size_t candidates = 0;
    for (Queue *queue : scheduler().released) {
        const Operation &first = *queue->operations.front();
        if (!can_start(first)) {
            continue;
        }
        ++candidates;
        if (chosen == nullptr || (is_seeded() ? random_below(candidates) == 0
                                              : first.serial > chosen->operations[0]->serial)) {
            chosen = queue;
        }
    }
    return chosen;
}

void end(Operation &operation, CUresult result) {
    if (result == CUDA_SUCCESS) {
        finish_first(*operation.queue, result);
    } else {
        raise_fault(*operation.queue->context.device, result);
    }
}

void dispatch();

void on_worker_end(Operation &operation, CUresult result) {
    if (!operation.done) {
        end(operation, result);
    }
    dispatch();
}

void start(const OperationRef &operation) {
    operation->started = true;
    operation->time = Clock::now();
    const Work *work = operation->work.get();
    const CUresult result = work != nullptr ? work->check(operation->serial) : CUDA_SUCCESS;
    if (work == nullptr || result != CUDA_SUCCESS) {
        end(*operation, result);
    } else if (work->is_brief()) {
        work->run();
        end(*operation, CUDA_SUCCESS);
    } else if (!run_on_worker(operation, on_worker_end)) {
        end(*operation, CUDA_ERROR_LAUNCH_FAILED);
    }
}

void dispatch() {
    while (const Queue *queue = choose_next()) {
        start(OperationRef(queue->operations.front()));
    }
}

// ---- Demanding and waiting

void demand(const std::vector<OperationRef> &targets) {
    const std::uint64_t number = next_serial();
    std::vector<OperationRef> wanted = targets;
    while (!wanted.empty()) {
        const OperationRef target = std::move(wanted.back());
        wanted.pop_back();
        while (!target->done && target->demand == 0) {
            Queue &queue = *target->queue;
            if (queue.demanded == 0) {
                scheduler().released.push_back(&queue);
            }
            Operation &next = *queue.operations[queue.demanded++];
            next.demand = number;
            wanted.insert(wanted.end(), next.dependencies.begin(), next.dependencies.end());
        }
    }
    dispatch();
}

// Waiters are also what ends a turn that has run out.
CUresult await_done(Operation &operation) {
    operation.awaited = true;
    while (!operation.done) {
        await_signal(scheduler().progress, turn_length);
        dispatch();
    }
    if (operation.result != CUDA_SUCCESS) {
        await_cancelled_work(); // the caller may be about to free what it is writing to
    }
    return operation.result;
}

// The last operation of each busy queue of a device, or of one of its contexts.
std::vector<OperationRef> last_operations(const Device &device, const Context *only = nullptr) {
    std::vector<OperationRef> last;
    for (const auto &[id, queue] : scheduler().busy) {
        if (queue->context.device == &device &&
            (only == nullptr || queue->context.id == only->id)) {
            last.push_back(queue->last());
        }
    }
    return last;
}

CUresult synchronize_all(Device &device, const std::vector<OperationRef> &targets) {
    if (targets.empty()) {
        return CUDA_SUCCESS;
    }
    ++device.counts.host_waits;
    ++device.counts.device_waits;
    demand(targets);
    for (const OperationRef &target : targets) {
        if (await_done(*target) != CUDA_SUCCESS) {
            return target->result;
        }
    }
    return device.fault;
}

bool is_instant_and_ready(const Operation &operation) {
    const Work *work = operation.work.get();
    return (work == nullptr ||
            (work->is_instant() && work->check(operation.serial) == CUDA_SUCCESS)) &&
           has_no_wait_left(operation);
}

// Does what only the lack of a demand has held back. A marker that ends can free another queue.
void catch_up_instant_work(const Device &device) {
    for (bool advanced = true; advanced;) {
        advanced = false;
        for (const OperationRef &last : last_operations(device)) {
            while (!last->done && is_instant_and_ready(*last->queue->operations.front())) {
                start(OperationRef(last->queue->operations.front()));
                advanced = true;
            }
        }
    }
}

void release_at_random() {
    const auto &busy = scheduler().busy;
    const auto index = static_cast<std::ptrdiff_t>(random_below(busy.size()));
    const Queue &queue = *std::next(busy.begin(), index)->second;
    demand({queue.operations[random_below(queue.operations.size())]});
}

} // namespace

OperationRef append(const std::shared_ptr<Queue> &queue, WorkRef work,
                    std::vector<OperationRef> dependencies) {
    auto operation = std::make_shared<Operation>();
    operation->queue = queue.get();
    operation->work = std::move(work);
    operation->dependencies = std::move(dependencies);
    if (queue->operations.empty()) {
        scheduler().busy.emplace(queue->id, queue);
    }
    queue->operations.push_back(operation);
    queue->weight += weight_of(*operation);
    ++queue->context.device->counts.queued;
    return operation;
}

OperationRef mark_context(const Context &context) {
    const auto queue = std::make_shared<Queue>();
    queue->context = context;
    queue->is_stream = false;

    // Earlier markers of this kind are left out, as they add no work to wait for.
    std::vector<OperationRef> pending = last_operations(*context.device, &context);
    std::erase_if(pending, [](const OperationRef &last) { return !last->queue->is_stream; });
    const bool is_idle = pending.empty();
    OperationRef marker = append(queue, nullptr, std::move(pending));
    if (is_idle) {
        start(marker);
    }
    return marker;
}

CUresult pace(const OperationRef &operation) {
    if (!operation) {
        return CUDA_SUCCESS;
    }
    if (is_seeded() && !operation->done && random_below(4) == 0) {
        release_at_random();
    }
    while (!operation->done && operation->queue->weight > queue_capacity &&
           operation->queue->operations.front() != operation) {
        // A quarter at a time, so that a long run of launches does not wait for a worker at each.
        const std::deque<OperationRef> &operations = operation->queue->operations;
        const OperationRef target = operations[operations.size() / 4];
        const OperationRef oldest = operations.front();
        demand({target});
        await_done(*oldest);
    }
    return CUDA_SUCCESS;
}

CUresult poll(const OperationRef &operation) {
    if (!operation) {
        return CUDA_SUCCESS;
    }
    if (!operation->done &&
        (std::exchange(operation->polled, true) || (is_seeded() && random_below(2) == 0))) {
        demand({operation});
    }
    return operation->done ? operation->result : CUDA_ERROR_NOT_READY;
}

CUresult synchronize(const OperationRef &operation) {
    if (!operation) {
        return CUDA_SUCCESS;
    }
    if (!operation->done) {
        ++operation->queue->context.device->counts.host_waits;
        demand({operation});
    }
    return await_done(*operation);
}

CUresult synchronize_context(const Context &context) {
    return synchronize_all(*context.device, last_operations(*context.device, &context));
}

CUresult synchronize_device(Device &device) {
    return synchronize_all(device, last_operations(device));
}

void release_work(const Device &device) {
    // A demand each, so that none needs a waiter to end another's turn.
    for (const OperationRef &last : last_operations(device)) {
        demand({last});
    }
}

const std::map<std::uint64_t, std::shared_ptr<Queue>> &busy_queues() {
    return scheduler().busy;
}

bool has_work(const Context &context) {
    return !last_operations(*context.device, &context).empty();
}

void cancel_work(const Device &device, CUresult result) {
    for (const OperationRef &last : last_operations(device)) {
        last->queue->operations.front()->cancelled = true;
        while (!last->done) {
            finish_first(*last->queue, result);
        }
    }
}

void raise_fault(Device &device, CUresult code) {
    if (device.fault == CUDA_SUCCESS) {
        catch_up_instant_work(device);
        device.fault = code;
        cancel_work(device, code);
    }
}

void reset_scheduler() {
    scheduler().random.reset();
}

} // namespace gpumem::sim
