// Assertions on statuses and bytes. They report through Catch2 without including it, which keeps
// helpers quick to compile. Like Catch2's own, they must not run on two threads at once.
#pragma once

#include "gpumem.h"

#include <cstdint>
#include <string>
#include <vector>

namespace gpumem::testing {

using Bytes = std::vector<std::uint8_t>;
using Words = std::vector<std::uint32_t>;
using Statuses = std::vector<gpumem_status_t>;

struct Place {
    const char *file;
    int line;
    const char *expression;
};

enum class OnFailure { carry_on, stop };

void expect_status(const Place &place, gpumem_status_t actual, gpumem_status_t expected,
                   OnFailure on_failure);
void expect_error(const Place &place, gpumem_status_t actual, gpumem_status_t expected,
                  const std::vector<std::string> &phrases);
void expect_bytes(const Place &place, const Bytes &actual, const Bytes &expected);
void expect(bool holds, const std::string &explanation, OnFailure on_failure);
void report_skip(const char *reason);
std::string current_test_name();

// Whether `text` holds `phrase`, in any case. "a|b" stands for either phrase.
bool mentions(const std::string &text, const std::string &phrase);

} // namespace gpumem::testing

#define GPUMEM_PLACE(text) (::gpumem::testing::Place{__FILE__, __LINE__, text})

#define REQUIRE_OK(...)                                                                            \
    ::gpumem::testing::expect_status(GPUMEM_PLACE(#__VA_ARGS__), (__VA_ARGS__), GPUMEM_SUCCESS,    \
                                     ::gpumem::testing::OnFailure::stop)

#define CHECK_STATUS(call, expected)                                                               \
    ::gpumem::testing::expect_status(GPUMEM_PLACE(#call), (call), (expected),                      \
                                     ::gpumem::testing::OnFailure::carry_on)

#define CHECK_OK(call) CHECK_STATUS(call, GPUMEM_SUCCESS)

// The call fails with `expected`, which becomes the last error, and its message mentions every
// phrase that follows.
#define CHECK_ERROR(call, expected, ...)                                                           \
    ::gpumem::testing::expect_error(GPUMEM_PLACE(#call), (call), (expected), {__VA_ARGS__})

#define CHECK_BYTES(actual, expected)                                                              \
    ::gpumem::testing::expect_bytes(GPUMEM_PLACE(#actual), (actual), (expected))

#define SKIP_UNLESS(condition, reason)                                                             \
    if (!(condition)) {                                                                            \
        ::gpumem::testing::report_skip(reason);                                                    \
        return;                                                                                    \
    }                                                                                              \
    static_assert(true)
