#include "base/lock_order.h"

#include "base/spin_lock.h"
#include "support/catch.h"

#include <csignal>
#include <sys/wait.h>
#include <unistd.h>

using namespace gpumem;

namespace {

template <LockRank Rank>
using CheckedMutex = CheckedLock<std::mutex, Rank>;

template <typename Body>
bool aborts(Body &&body) {
    const pid_t child = fork();
    if (child == 0) {
        static_cast<void>(std::signal(SIGABRT, SIG_DFL));
        body();
        _exit(0);
    }
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

template <typename First, typename Second>
void take_in_turn() {
    First first;
    Second second;
    const std::lock_guard outer(first);
    const std::lock_guard inner(second);
}

} // namespace

TEST_CASE("locks may be taken in the order of their ranks, and in no other") {
    using Early = CheckedMutex<LockRank::resources>;
    using Late = CheckedLock<UnrankedSpinLock, LockRank::arena>;
    CHECK_FALSE(aborts(take_in_turn<Early, Late>));
    CHECK(aborts(take_in_turn<Late, Early>));
    CHECK(aborts(take_in_turn<Early, Early>));
    CHECK_FALSE(aborts(take_in_turn<Late, Late>));
    CHECK(
        aborts(take_in_turn<Early, CheckedLock<std::recursive_mutex, LockRank::whole_operation>>));
}

TEST_CASE("a lock that was let go, is only tried, or is held recursively breaks no order") {
    CHECK_FALSE(aborts([] {
        CheckedLock<std::recursive_mutex, LockRank::whole_operation> first;
        CheckedMutex<LockRank::submission> middle;
        CheckedMutex<LockRank::leaf> last;
        { const std::lock_guard passing(last); }
        const std::lock_guard outer(first);
        const std::lock_guard inner(last);
        const std::unique_lock tried(middle, std::try_to_lock);
        const std::lock_guard again(first);
    }));
}

TEST_CASE("the library's own locks are checked exactly in the sanitizer builds") {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    CHECK(aborts(take_in_turn<ArenaLock, Mutex<LockRank::resources>>));
#else
    CHECK(std::is_same_v<Mutex<LockRank::resources>, std::mutex>);
    CHECK(std::is_same_v<ArenaLock, UnrankedSpinLock>);
#endif
}
