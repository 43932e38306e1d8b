// Cleans up thread-local state that has no destructor.
#pragma once

#include <pthread.h>

namespace gpumem {

/// Runs `Cleanup` when this thread ends. A `thread_local` destructor would not do: callers free
/// handles from their own, which may run after ours. Keys are destroyed after all of those, and a
/// key that is set again meanwhile is destroyed again.
template <void (*Cleanup)() noexcept>
void run_at_thread_exit() noexcept {
    static pthread_key_t key;
    static const bool created = pthread_key_create(&key, [](void *) { Cleanup(); }) == 0;
    if (created) {
        pthread_setspecific(key, &key);
    }
}

} // namespace gpumem
