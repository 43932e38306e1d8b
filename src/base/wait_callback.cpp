#include "base/wait_callback.h"

#include "base/immortal.h"
#include "base/worker.h"

namespace gpumem::wait_callback {
namespace {

struct Registered {
    Mutex<LockRank::leaf> mutex;
    gpumem_wait_callback_t callback = nullptr;
    void *user_data = nullptr;
};

Registered &registered() noexcept {
    static Immortal<Registered> instance;
    return *instance;
}

std::atomic<bool> is_set{false}; // spares most programs the lock
thread_local int suspensions = 0;

} // namespace

void set(gpumem_wait_callback_t callback, void *user_data) {
    const std::lock_guard lock(registered().mutex);
    registered().callback = callback;
    registered().user_data = user_data;
    is_set = callback != nullptr;
}

uint32_t ask(uint64_t waited_ns) {
    if (!is_set.load(std::memory_order_relaxed) || suspensions != 0 ||
        Worker::releases().is_this_thread()) {
        return GPUMEM_WAIT_UNWATCHED;
    }
    if constexpr (has_checks) {
        held_locks::check(LockRank::whole_operation); // the first rank, so no lock may be held
    }
    std::unique_lock lock(registered().mutex);
    const gpumem_wait_callback_t callback = registered().callback;
    void *user_data = registered().user_data;
    lock.unlock();
    const ReleaseScope::Hidden no_scope;
    return callback != nullptr ? callback(user_data, waited_ns) : uint32_t{GPUMEM_WAIT_UNWATCHED};
}

Suspended::Suspended() noexcept {
    ++suspensions;
}

Suspended::~Suspended() {
    --suspensions;
}

} // namespace gpumem::wait_callback
