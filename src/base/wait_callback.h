// The user's say in whether a long wait goes on.
#pragma once

#include <cstdint>
#include <gpumem.h>

namespace gpumem::wait_callback {

void set(gpumem_wait_callback_t callback, void *user_data);

/// Gives GPUMEM_WAIT_UNWATCHED if there is nobody to ask. No lock may be held.
uint32_t ask(uint64_t waited_ns);

/// While one lives, nobody is asked about this thread's waits, so they can be made under a lock.
class Suspended {
public:
    Suspended() noexcept;
    Suspended(const Suspended &) = delete;
    Suspended &operator=(const Suspended &) = delete;
    ~Suspended();
};

} // namespace gpumem::wait_callback
