#include "base/descriptor.h"

#include "base/immortal.h"

#include <cerrno>
#include <dlfcn.h>
#include <fcntl.h>
#include <filesystem>
#include <unistd.h>

namespace gpumem {

Descriptor::Descriptor(int number) noexcept : number_(number) {
    if (number >= 0 && number <= STDERR_FILENO) {
        Descriptor standard;
        standard.number_ =
            std::exchange(number_, fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    }
}

Descriptor::~Descriptor() {
    if (number_ >= 0) {
        const int earlier_error = errno;
        close(number_);
        errno = earlier_error;
    }
}

bool Descriptor::write(std::string_view bytes) const noexcept {
    const NoWriteSignals no_signals;
    while (!bytes.empty()) {
        const ssize_t written = ::write(number_, bytes.data(), bytes.size());
        if (written < 0 && errno != EINTR) {
            return false;
        }
        bytes.remove_prefix(std::max<ssize_t>(written, 0));
    }
    return true;
}

NoWriteSignals::NoWriteSignals() noexcept {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &blocked, &earlier_mask_);
    sigpending(&already_pending_);
}

NoWriteSignals::~NoWriteSignals() {
    const int earlier_error = errno;
    for (const int number : {SIGPIPE, SIGXFSZ}) {
        if (sigismember(&already_pending_, number) == 0) {
            sigset_t raised;
            sigemptyset(&raised);
            sigaddset(&raised, number);
            const timespec no_wait{};
            sigtimedwait(&raised, nullptr, &no_wait);
        }
    }
    pthread_sigmask(SIG_SETMASK, &earlier_mask_, nullptr);
    errno = earlier_error;
}

std::string system_error_text() {
    return std::generic_category().message(errno);
}

const std::string &library_folder() {
    // Made absolute at the first call, since the program may change its directory.
    static const Immortal<std::string> folder([] {
        Dl_info self{};
        if (dladdr("", &self) == 0 || self.dli_fname == nullptr) {
            return std::string();
        }
        std::error_code ignored;
        return std::filesystem::canonical(self.dli_fname, ignored).remove_filename().string();
    }());
    return *folder;
}

} // namespace gpumem
