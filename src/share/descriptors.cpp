#include "share/descriptors.h"

#include "base/error.h"
#include "base/immortal.h"
#include "base/range.h"

#include <array>
#include <cerrno>
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/select.h>

namespace gpumem::share {
namespace {

/// A program that shares this little sees no change in its limit or its descriptors' numbers.
constexpr size_t few_descriptors = 64;
constexpr rlim_t limit_step = 256;

struct OpenFiles {
    Mutex<LockRank::leaf> mutex;
    PrivateDescriptor *first = nullptr;
    size_t count = 0;
    rlim_t programs_limit = 0; // the soft limit as the program last set it
    rlim_t raised_limit = 0;

    rlimit read_limit() noexcept {
        rlimit limit{};
        getrlimit(RLIMIT_NOFILE, &limit);
        programs_limit = limit.rlim_cur == raised_limit ? programs_limit : limit.rlim_cur;
        return limit;
    }

    bool raise(rlimit limit, rlim_t wanted) noexcept {
        const rlimit higher{std::min(wanted, limit.rlim_max), limit.rlim_max};
        if (higher.rlim_cur <= limit.rlim_cur || setrlimit(RLIMIT_NOFILE, &higher) != 0) {
            return false;
        }
        raised_limit = higher.rlim_cur;
        return true;
    }

    void make_room_for(size_t more) noexcept {
        if (count + more > few_descriptors) {
            const rlimit limit = read_limit();
            raise(limit, programs_limit + align_up(count + more + few_descriptors, limit_step));
        }
    }
};

OpenFiles &open_files() noexcept {
    static Immortal<OpenFiles> files;
    return *files;
}

Mutex<LockRank::leaf> &mutex_that_fork_takes(void (*in_child)()) {
    [[maybe_unused]] static const bool is_watching = [in_child] {
        if (pthread_atfork([] { open_files().mutex.lock(); }, [] { open_files().mutex.unlock(); },
                           in_child) != 0) {
            throw std::bad_alloc();
        }
        return true;
    }();
    return open_files().mutex;
}

} // namespace

PrivateDescriptor::Opening::Opening() : lock_(mutex_that_fork_takes(close_all_in_child)) {}

void PrivateDescriptor::close_all_in_child() noexcept {
    while (PrivateDescriptor *descriptor = open_files().first) {
        descriptor->unlink();
        descriptor->file_ = {};
    }
    open_files().mutex.unlock();
}

PrivateDescriptor::PrivateDescriptor(Descriptor file, const Opening & /*opening*/) noexcept
    : file_(std::move(file)) {
    if (!file_) {
        return;
    }
    link();
    OpenFiles &files = open_files();
    files.make_room_for(0);
    // The low numbers are left to the program, since `select` takes no others.
    const auto least = static_cast<int>(std::min<rlim_t>(files.programs_limit, FD_SETSIZE));
    if (files.count > few_descriptors && get() < least) {
        if (Descriptor higher{fcntl(get(), F_DUPFD_CLOEXEC, least)}) {
            file_ = std::move(higher);
        }
    }
}

void PrivateDescriptor::replace_with(PrivateDescriptor *other) noexcept {
    const bool takes = other != nullptr && other->file_;
    if (other == this || (!file_ && !takes)) {
        return;
    }
    const std::lock_guard lock(open_files().mutex);
    if (file_) {
        unlink();
        file_ = {};
    }
    if (takes) {
        other->unlink();
        file_ = std::move(other->file_);
        link();
    }
}

void PrivateDescriptor::link() noexcept {
    previous_ = nullptr;
    next_ = std::exchange(open_files().first, this);
    if (next_ != nullptr) {
        next_->previous_ = this;
    }
    ++open_files().count;
}

void PrivateDescriptor::unlink() noexcept {
    (previous_ != nullptr ? previous_->next_ : open_files().first) = next_;
    if (next_ != nullptr) {
        next_->previous_ = previous_;
    }
    --open_files().count;
}

void expect_descriptors(size_t count) {
    const PrivateDescriptor::Opening opening;
    open_files().make_room_for(count);
}

bool double_open_file_limit() {
    const PrivateDescriptor::Opening opening;
    const rlimit limit = open_files().read_limit();
    return open_files().raise(limit, 2 * limit.rlim_cur);
}

void fail_for_open_files() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    fail(GPUMEM_ERROR_IO, "the limit of ", limit.rlim_cur,
         " open files is too low: each page that passes between processes takes a descriptor. "
         "Raise it with `ulimit -n`");
}

void blame_open_file_limit() {
    // Several, since another thread may have closed some after the failure.
    std::array<Descriptor, 4> spares;
    for (Descriptor &spare : spares) {
        spare = Descriptor(open("/", O_RDONLY | O_CLOEXEC));
        if (!spare && errno == EMFILE) {
            fail_for_open_files();
        }
    }
}

void fail_to_open(const char *what) {
    if (errno == EMFILE) {
        fail_for_open_files();
    }
    fail(GPUMEM_ERROR_IO, "cannot make ", what, ": ", system_error_text());
}

} // namespace gpumem::share
