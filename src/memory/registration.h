// Pins host memory that other code allocated, and lets go of it again.
#pragma once

#include "memory/context_memory.h"

#include <list>

namespace gpumem {

struct UndoRegistration {
    Device *device = nullptr;
    void operator()(void *address) const noexcept;
};

/// Undoes the registration, unless it is released first.
using Registration = std::unique_ptr<void, UndoRegistration>;

/// `size` is not 0. Waits for any announced `Unregistration` that is in the way.
Registration register_host_memory(Device &device, uint64_t address, uint64_t size, bool read_only);

/// The end of a released registration, made in advance so that a free needs no memory.
class Unregistration {
public:
    Unregistration(ContextMemory &context_memory, Range range)
        : context_memory_(context_memory), entry_{range} {}

    /// From now until `run`, those who want the range or wait for unmapping are held up.
    void announce() noexcept;
    /// It must have been announced, and the work on the range must have ended.
    void run() noexcept;

private:
    ContextMemory &context_memory_;
    std::shared_ptr<void> token_;
    std::list<Range> entry_;
    std::list<Range>::iterator listed_;
};

} // namespace gpumem
