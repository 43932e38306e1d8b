// The things that the scheduler orders.
#pragma once

#include "sim/context.h"

#include <atomic>
#include <deque>
#include <vector>

namespace gpumem::sim {

// A copy or a fill of up to this many bytes is over sooner than a worker could wake.
constexpr std::uint64_t brief_bytes = mebibyte;

// What an operation does. It does not change once made, so a graph can hold it and run it again.
class Work {
public:
    virtual ~Work() = default;

    // The fault that running now would be, if any. Called with the state lock held. `queued` is
    // the serial of the operation, which for a graph's node is later than the work itself.
    virtual CUresult check(std::uint64_t /*queued*/) const { return CUDA_SUCCESS; }

    // Brief work runs at once under the state lock. Other work runs on a worker with no lock, and
    // can be abandoned at any instruction, so it must keep nothing on its stack to destroy.
    virtual bool is_brief() const = 0;
    virtual void run() const = 0;

    // Whether a GPU does it as soon as its stream gets there, so that no fault finds it waiting.
    virtual bool is_instant() const { return false; }

    // How much of its queue's capacity it takes.
    virtual std::size_t weight() const { return 1; }
};

using WorkRef = std::shared_ptr<const Work>;

struct Operation;
using OperationRef = std::shared_ptr<Operation>;

// The unfinished operations of one stream, oldest first. It can outlive the stream.
struct Queue {
    std::uint64_t id = next_serial();
    Context context;
    bool blocking = false; // whether it synchronises with the legacy stream
    bool is_stream = true; // false if it only holds a marker of the whole context
    std::deque<OperationRef> operations;
    std::size_t demanded = 0; // this many, from the front
    std::size_t weight = 0;

    OperationRef last() const { return operations.empty() ? nullptr : operations.back(); }
};

struct Operation {
    std::uint64_t serial = next_serial();

    // These are cleared when it is done.
    Queue *queue = nullptr;
    std::vector<OperationRef> dependencies; // beyond the operation before it in its queue
    WorkRef work;                           // null for a marker, which only orders

    std::uint64_t demand = 0; // the number of the demand that released it, or 0
    bool polled = false;
    bool awaited = false;
    bool started = false;
    bool done = false;
    CUresult result = CUDA_SUCCESS;
    Clock::time_point time;             // when it started; for a marker, also when it ended
    std::atomic<bool> cancelled{false}; // read by its worker with no lock
};

} // namespace gpumem::sim
