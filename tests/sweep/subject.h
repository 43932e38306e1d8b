// What a subject of the sweep is, and how it makes its calls.
#pragma once

#include "gpumem.h"
#include "sweep/plan.h"

#include <functional>
#include <string>
#include <vector>

// A field that an initialiser leaves out is zero, which gpumem.h takes for the default.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace gpumem::sweep {

struct Subject {
    const char *group;
    const char *name;
    void (*body)();
    std::vector<const char *> settings{}; // "NAME=value"
    int device = 0;                       // the one that faults
};

using Subjects = std::vector<Subject>;

Subjects example_subjects();
Subjects founding_subjects();
Subjects basic_subjects();
Subjects ordering_subjects();
Subjects settling_subjects();
Subjects neighbour_subjects();
Subjects process_subjects();
Subjects memory_subjects();
Subjects work_subjects();
Subjects region_subjects();
Subjects rescue_subjects();
Subjects share_subjects();
Subjects keeping_subjects();

// In seconds, and long enough for a busy machine.
struct Patience {
    unsigned for_the_run = 60; // 0 for ever
    double for_each_check = 15;
};

// A subject that must not pass, and what its verdict must say.
struct Flaw {
    Subject subject;
    const char *sign;
    Patience patience{};
};

std::vector<Flaw> flawed_subjects();

// Runs a subject in this process, which must not have started the driver.
[[noreturn]] void run(const Subject &subject, Plan &plan, Patience limits);

// Frees what the subject still holds, makes the checks, and exits. The subject's variables are
// still alive then. Each subject ends in this or in `leave`, on the main thread.
[[noreturn]] void finish();

// Exits with handles open, and so with no check for leaks.
[[noreturn]] void leave();

// Ends the run as a failure.
[[noreturn, gnu::format(printf, 1, 2)]] void complain(const char *format, ...);

// For what would keep gpumem from letting go. It is the first thing that `finish` runs.
void before_finishing(void (*action)());

// For another library's resources. They go once gpumem has let go of everything, the newest first.
void at_end(std::function<void()> action);

// A callback, and the user data for one use of it. Each that is accepted must run once.
void count_run(void *user_data, gpumem_status_t status);
void *new_callback();
gpumem_status_t await_callback(void *user_data);

// For `rescue-helper`: passes the helper's socket to the subject that plays the helper.
int hand_over_socket();

// Whether a call gave `expected`. Any other status needs the plan's failure as its cause.
bool gave(gpumem_status_t status, gpumem_status_t expected, const char *call);

// A second try must work after a passing failure. After a lasting one the subject finishes.
void check_retry(gpumem_status_t status, gpumem_status_t expected, const char *call);

} // namespace gpumem::sweep

#define EXPECT(call, expected)                                                                     \
    (gave(call, expected, #call) ? void() : check_retry(call, expected, #call))
#define MUST(call) EXPECT(call, GPUMEM_SUCCESS)
// For a call that cannot be made twice.
#define ONCE(call) (gave(call, GPUMEM_SUCCESS, #call) ? void() : finish())
#define FREE(call) gave(call, GPUMEM_SUCCESS, #call)
#define CHECK(condition)                                                                           \
    ((condition) ? void() : complain("%s:%d: not true: %s", __FILE__, __LINE__, #condition))
