// Decides when operations run. Nothing runs until it is demanded, and a demand releases only its
// target and what that depends on, so that work which the caller failed to order stays undone.
#pragma once

#include "sim/operation.h"

namespace gpumem::sim {

// Never waits or runs anything. Call `pace` once the caller's own records are up to date.
OperationRef append(const std::shared_ptr<Queue> &queue, WorkRef work,
                    std::vector<OperationRef> dependencies);

// A marker that follows all the work queued so far in a context, and that no stream follows. It is
// done at once if nothing is pending.
OperationRef mark_context(const Context &context);

// Waits while the operation's queue is over its bound. With a seed, may release any work.
// Here and below, a null operation is one that is done.
CUresult pace(const OperationRef &operation);

// Never waits. The first poll of an operation finds it not ready, and the second demands it.
CUresult poll(const OperationRef &operation);

// These wait, and return the fault or the reset that cut the work short, if there was one.
CUresult synchronize(const OperationRef &operation);
CUresult synchronize_context(const Context &context);
CUresult synchronize_device(Device &device);

// Demands all of a device's work, and does not wait.
void release_work(const Device &device);

// The queues with unfinished operations, by id.
const std::map<std::uint64_t, std::shared_ptr<Queue>> &busy_queues();
bool has_work(const Context &context);

// Ends all of a device's operations with `result`. Running ones take a moment to stop.
void cancel_work(const Device &device, CUresult result);

// The first fault of a device lasts, and cancels its work, except instant work that was next.
void raise_fault(Device &device, CUresult code);

// Starts the seeded choices again.
void reset_scheduler();

} // namespace gpumem::sim
