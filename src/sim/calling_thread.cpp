#include "sim/calling_thread.h"

#include <pthread.h>

namespace gpumem::sim {

// Not a thread_local, which would be gone when exit handlers and other destructors call.
CallingThread &calling_thread() {
    static const pthread_key_t key = [] {
        const auto destroy = [](void *thread) {
            std::default_delete<CallingThread>()(static_cast<CallingThread *>(thread));
        };
        pthread_key_t made{};
        require(pthread_key_create(&made, destroy) == 0, CUDA_ERROR_OPERATING_SYSTEM);
        return made;
    }();

    if (void *known = pthread_getspecific(key)) {
        return *static_cast<CallingThread *>(known);
    }
    auto thread = std::make_unique<CallingThread>();
    require(pthread_setspecific(key, thread.get()) == 0, CUDA_ERROR_OUT_OF_MEMORY);
    return *thread.release();
}

} // namespace gpumem::sim
