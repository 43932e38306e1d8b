// A trace that cannot be written does no harm to the program that is traced.
#include "support/catch.h"
#include "support/process.h"
#include "support/simulator.h"
#include "support/workspace.h"

#include <csignal>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

namespace gpumem::testing::trace_failures {

void trace_to(int descriptor) {
    setenv("GPUMEM_TRACE", ("/proc/self/fd/" + std::to_string(descriptor)).c_str(), 1);
}

std::string contents_of(int descriptor) {
    return read_file("/proc/self/fd/" + std::to_string(descriptor));
}

// Far more than the writer buffers.
bool records_much(gpumem_context_t context) {
    gpumem_status_t failures = GPUMEM_SUCCESS;
    for (int round = 0; round < 5000; ++round) {
        gpumem_buffer_t buffer = nullptr;
        failures |= gpumem_buffer_alloc(context, 256, nullptr, &buffer);
        failures |= gpumem_buffer_free_async(buffer);
    }
    return failures == GPUMEM_SUCCESS;
}

void check_told_once(const std::string &cause) {
    const std::vector<DeferredError> errors = take_deferred_errors();
    REQUIRE(errors.size() == 1);
    CHECK(errors[0].status == GPUMEM_ERROR_IO);
    CHECK((mentions(errors[0].message, "ends early") && mentions(errors[0].message, cause)));
}

TEST_CASE("a trace whose reader has gone is a deferred error, at the start or later") {
    for (const bool goes_first : {false, true}) {
        CAPTURE(goes_first);
        isolated([goes_first] {
            std::signal(SIGPIPE, SIG_DFL);
            std::array<int, 2> ends{};
            REQUIRE(pipe(ends.data()) == 0);
            trace_to(ends[1]);
            const Context earlier = goes_first ? Context() : make_context();
            close(ends[0]);
            CHECK(records_much(make_context()));
            check_told_once("pipe");

            sigset_t blocked;
            pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
            CHECK(sigismember(&blocked, SIGPIPE) == 0);
        });
    }
}

TEST_CASE("a trace that passes the limit on file size is a deferred error") {
    isolated([] {
        std::signal(SIGXFSZ, SIG_DFL);
        trace_to(memfd_create("trace", 0));
        const Context context = make_context();
        const Buffer first = make_buffer(context, 256); // The simulator's memory is a file too.
        rlimit limit{};
        REQUIRE(getrlimit(RLIMIT_FSIZE, &limit) == 0);
        const rlimit lower{50'000, limit.rlim_max};
        REQUIRE(setrlimit(RLIMIT_FSIZE, &lower) == 0);
        const bool has_worked = records_much(context);
        REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
        CHECK(has_worked);
        check_told_once("too large");
    });
}

TEST_CASE("a trace leaves a signal that the program has pending") {
    isolated([] {
        std::array<int, 2> ends{};
        REQUIRE(pipe(ends.data()) == 0);
        trace_to(ends[1]);
        const Context context = make_context();
        close(ends[0]);
        sigset_t signals;
        sigemptyset(&signals);
        sigaddset(&signals, SIGPIPE);
        pthread_sigmask(SIG_BLOCK, &signals, nullptr);
        raise(SIGPIPE);
        CHECK(records_much(context));
        sigpending(&signals);
        CHECK(sigismember(&signals, SIGPIPE) == 1);
    });
}

TEST_CASE("neither a trace nor the simulator takes the place of a closed standard stream") {
    NEEDS_SIMULATOR(); // A real driver takes any free descriptor.
    isolated([] {
        const int trace = memfd_create("trace", 0);
        trace_to(trace);
        const std::array saved{dup(STDIN_FILENO), dup(STDOUT_FILENO), dup(STDERR_FILENO)};
        for (int standard = 0; standard < 3; ++standard) {
            close(standard);
        }
        const Workspace work;
        const bool has_worked = records_much(work.context);
        int taken = 0;
        for (int standard = 0; standard < 3; ++standard) {
            taken += fcntl(standard, F_GETFD) >= 0 ? 1 : 0;
            dup2(saved.at(standard), standard);
        }
        CHECK((has_worked && taken == 0));
        CHECK(contents_of(trace).starts_with("gpumem-trace"));
    });
}

TEST_CASE("a trace whose descriptor the program has reused does not write to the new file") {
    isolated([] {
        const int trace = memfd_create("trace", 0);
        const int own = memfd_create("own", 0);
        trace_to(trace);
        const int next = dup(own);
        close(next);
        const Context context = make_context(); // The trace is the first file that it keeps.
        REQUIRE(contents_of(next).starts_with("gpumem-trace"));
        dup2(own, next);
        CHECK(records_much(context));
        CHECK((contents_of(own).empty() && fcntl(next, F_GETFD) >= 0));
        check_told_once("closed");
    });
}

} // namespace gpumem::testing::trace_failures
