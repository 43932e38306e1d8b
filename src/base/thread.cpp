#include "base/thread.h"

#include <csignal>
#include <pthread.h>
#include <thread>

namespace gpumem {
namespace {

/// A new thread inherits the mask of the one that starts it.
class BlockedSignals {
public:
    BlockedSignals() noexcept {
        sigset_t blocked;
        sigfillset(&blocked);
        for (const int raised_by_own_code : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) {
            sigdelset(&blocked, raised_by_own_code);
        }
        pthread_sigmask(SIG_SETMASK, &blocked, &previous_);
    }
    BlockedSignals(const BlockedSignals &) = delete;
    BlockedSignals &operator=(const BlockedSignals &) = delete;
    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

private:
    sigset_t previous_{};
};

} // namespace

void start_thread(const char *name, std::function<void()> body) {
    const BlockedSignals blocked;
    std::thread thread(std::move(body));
    pthread_setname_np(thread.native_handle(), name);
    thread.detach();
}

} // namespace gpumem
