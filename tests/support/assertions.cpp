#include "support/assertions.h"

#include "support/catch.h"

#include <algorithm>
#include <cctype>
#include <sstream>

namespace gpumem::testing {
namespace {

std::string lower_case(std::string text) {
    for (char &letter : text) {
        letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
    return text;
}

std::string describe(const Place &place) {
    return std::string(place.file) + ":" + std::to_string(place.line) + ": " + place.expression;
}

} // namespace

void expect(bool holds, const std::string &explanation, OnFailure on_failure) {
    if (holds) {
        SUCCEED();
    } else if (on_failure == OnFailure::stop) {
        FAIL(explanation);
    } else {
        FAIL_CHECK(explanation);
    }
}

void expect_status(const Place &place, gpumem_status_t actual, gpumem_status_t expected,
                   OnFailure on_failure) {
    std::string explanation;
    if (actual != expected) {
        explanation = describe(place) + "\ngave " + gpumem_status_name(actual) + ", not " +
                      gpumem_status_name(expected);
        if (actual != GPUMEM_SUCCESS) {
            explanation += std::string("\nlast error: ") + gpumem_last_error_message();
        }
    }
    expect(actual == expected, explanation, on_failure);
}

void expect_error(const Place &place, gpumem_status_t actual, gpumem_status_t expected,
                  const std::vector<std::string> &phrases) {
    expect_status(place, actual, expected, OnFailure::carry_on);
    if (actual != expected) {
        return;
    }
    const std::string message = gpumem_last_error_message();
    const std::string preamble = describe(place) + "\nleft the last error \"" + message + "\"";

    gpumem_error_info_t detail{};
    detail.struct_size = sizeof detail;
    gpumem_last_error_get(&detail);
    expect(detail.status == expected && !message.empty(),
           preamble + " with " + gpumem_status_name(detail.status), OnFailure::carry_on);

    const std::string omission = preamble + "\nwhich does not mention ";
    for (const std::string &phrase : phrases) {
        expect(mentions(message, phrase), omission + phrase, OnFailure::carry_on);
    }
}

void expect_bytes(const Place &place, const Bytes &actual, const Bytes &expected) {
    const bool same = actual == expected;
    std::ostringstream explanation;
    if (!same) {
        const auto [got, wanted] =
            std::mismatch(actual.begin(), actual.end(), expected.begin(), expected.end());
        explanation << describe(place) << "\n";
        if (actual.size() != expected.size()) {
            explanation << "has " << actual.size() << " bytes, not " << expected.size();
        } else {
            explanation << "has " << +*got << ", not " << +*wanted << ", at offset "
                        << got - actual.begin();
        }
    }
    expect(same, explanation.str(), OnFailure::carry_on);
}

void report_skip(const char *reason) {
    WARN("skipped: " << reason);
}

std::string current_test_name() {
    return Catch::getResultCapture().getCurrentTestName();
}

bool mentions(const std::string &text, const std::string &phrase) {
    const std::string haystack = lower_case(text);
    std::istringstream choices(lower_case(phrase));
    for (std::string choice; std::getline(choices, choice, '|');) {
        if (haystack.find(choice) != std::string::npos) {
            return true;
        }
    }
    return false;
}

} // namespace gpumem::testing
