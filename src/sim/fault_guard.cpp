#include "sim/fault_guard.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

namespace gpumem::sim {
namespace {

constexpr std::array<int, 4> crash_signals{SIGSEGV, SIGBUS, SIGILL, SIGFPE};

// A handler that displaces ours may pass signals back to it, so going on top again with the same
// function would make a loop. Each layer is a function of its own, with its own predecessor.
constexpr std::size_t layer_count = 8;

struct Predecessor {
    struct sigaction action {};

    // Copies from `action` for the handler, which cannot take the state lock.
    std::atomic<void (*)(int)> plain{nullptr};
    std::atomic<void (*)(int, siginfo_t *, void *)> detailed{nullptr};
    std::atomic<int> flags{0};

    void set(const struct sigaction &displaced) {
        action = displaced;
        plain = displaced.sa_handler;
        detailed = displaced.sa_sigaction;
        flags = displaced.sa_flags;
    }
};

struct Chain {
    std::size_t layer = 0;
    std::array<Predecessor, layer_count> previous{};
};

std::array<Chain, crash_signals.size()> chains;
std::size_t claims = 0;

Chain &chain_of(int signal) {
    return chains[std::find(crash_signals.begin(), crash_signals.end(), signal) -
                  crash_signals.begin()];
}

pthread_key_t guard_key() {
    static const pthread_key_t key = [] {
        pthread_key_t made{};
        pthread_key_create(&made, nullptr);
        return made;
    }();
    return key;
}

void forward(const Predecessor &previous, int signal, siginfo_t *info, void *context) {
    const auto plain = previous.plain.load();
    if (plain == SIG_DFL || plain == SIG_IGN) {
        // A crash happens again when this returns. A signal that was sent has to be sent again.
        std::signal(signal, plain);
        if (info->si_code <= 0) {
            raise(signal);
        }
        return;
    }
    if ((previous.flags & SA_RESETHAND) != 0) {
        std::signal(signal, SIG_DFL);
    }
    if ((previous.flags & SA_SIGINFO) != 0) {
        previous.detailed.load()(signal, info, context);
    } else {
        plain(signal);
    }
}

template <std::size_t layer>
void on_signal(int signal, siginfo_t *info, void *context) {
    FaultGuard *guard = FaultGuard::current();
    if (guard == nullptr || !guard->handle(signal, *info)) {
        forward(chain_of(signal).previous[layer], signal, info, context);
    }
}

constexpr std::array<void (*)(int, siginfo_t *, void *), layer_count> handlers{
    on_signal<0>, on_signal<1>, on_signal<2>, on_signal<3>,
    on_signal<4>, on_signal<5>, on_signal<6>, on_signal<7>};

// The layer of ours that is installed, or layer_count if the handler is another's.
std::size_t installed_layer(int signal, struct sigaction &installed) {
    sigaction(signal, nullptr, &installed);
    return std::find(handlers.begin(), handlers.end(), installed.sa_sigaction) - handlers.begin();
}

void install(int signal) {
    struct sigaction installed {};
    if (installed_layer(signal, installed) != layer_count) {
        return;
    }
    Chain &chain = chain_of(signal);
    chain.layer = (chain.layer + 1) % layer_count;
    chain.previous[chain.layer].set(installed);

    struct sigaction ours {};
    ours.sa_sigaction = handlers[chain.layer];
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    sigaction(signal, &ours, nullptr);
}

void uninstall(int signal) {
    struct sigaction installed {};
    const std::size_t layer = installed_layer(signal, installed);
    if (layer != layer_count) {
        Chain &chain = chain_of(signal);
        sigaction(signal, &chain.previous[layer].action, nullptr);
        chain.layer = (layer + layer_count - 1) % layer_count;
    }
}

// Signals sent to the process are for the program's own threads.
void accept_only_crash_signals() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int signal : crash_signals) {
        sigdelset(&blocked, signal);
    }
    pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
}

CUresult fault_for(int signal) {
    switch (signal) {
    case SIGILL:
        return CUDA_ERROR_ILLEGAL_INSTRUCTION;
    case SIGFPE:
        return CUDA_ERROR_LAUNCH_FAILED;
    default:
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    }
}

} // namespace

FaultGuard::FaultGuard() {
    pthread_setspecific(guard_key(), this);
    accept_only_crash_signals();

    // For a kernel that overflows its stack. A sanitizer has made one already.
    stack_t stack{};
    sigaltstack(nullptr, &stack);
    if ((stack.ss_flags & SS_DISABLE) != 0) {
        signal_stack_.resize(128 * kibibyte);
        stack = {signal_stack_.data(), 0, signal_stack_.size()};
        sigaltstack(&stack, nullptr);
    }
}

FaultGuard *FaultGuard::current() {
    return static_cast<FaultGuard *>(pthread_getspecific(guard_key()));
}

void FaultGuard::claim_signals() {
    // Whoever displaces any of the handlers displaces this one, so one look does for a long run.
    struct sigaction installed {};
    if (claimed_ && installed_layer(SIGSEGV, installed) != layer_count) {
        return;
    }
    claims += std::exchange(claimed_, true) ? 0 : 1;
    std::for_each(crash_signals.begin(), crash_signals.end(), install);
}

void FaultGuard::release_signals() {
    if (std::exchange(interrupted_, false)) {
        sched_yield(); // any system call delivers a signal that is still on its way
    }
    if (std::exchange(claimed_, false) && --claims == 0) {
        std::for_each(crash_signals.begin(), crash_signals.end(), uninstall);
    }
}

// SIGSEGV, because ThreadSanitizer holds other signals back until the thread calls into it.
void FaultGuard::interrupt() {
    install(SIGSEGV);
    interrupted_ = true;
    pthread_kill(thread_, SIGSEGV);
}

CUresult FaultGuard::run(const Work &work, const std::atomic<bool> &cancelled) {
    result_ = CUDA_SUCCESS;
    if (sigsetjmp(escape_, 0) == 0) {
        cancelled_ = &cancelled;
        stop_if_cancelled();
        work.run();
        cancelled_ = nullptr;
    } else {
        accept_only_crash_signals(); // a sanitizer's wrapper blocks them all in a handler
    }
    return result_;
}

void FaultGuard::abandon(CUresult result) {
    cancelled_ = nullptr;
    result_ = result;
    siglongjmp(escape_, 1);
}

void FaultGuard::stop_if_cancelled() {
    if (cancelled_->load(std::memory_order_relaxed)) {
        abandon(CUDA_ERROR_LAUNCH_FAILED);
    }
}

bool FaultGuard::handle(int signal, const siginfo_t &info) {
    if (info.si_code == SI_TKILL && info.si_pid == getpid()) {
        // An interrupt that comes late finds no work, or the next work, and is dropped.
        if (cancelled_ != nullptr) {
            stop_if_cancelled();
        }
        return true;
    }
    if (cancelled_ != nullptr && info.si_code > 0) {
        abandon(fault_for(signal));
    }
    return false;
}

} // namespace gpumem::sim
