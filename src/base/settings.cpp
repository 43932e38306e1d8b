#include "base/settings.h"

#include "base/error.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

namespace gpumem {
namespace {

__extension__ using Wide = unsigned __int128;

constexpr size_t longest_size_text = 64;

std::string_view take_digits(std::string_view &rest) {
    const std::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789"));
    rest.remove_prefix(digits.size());
    return digits;
}

/// `factor` times the digits after a point, rounded down. From the last digit up, that is exact.
Wide scale_fraction(std::string_view digits, uint64_t factor) {
    Wide product = 0;
    for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
        product = (product + Wide{factor} * static_cast<unsigned>(*digit - '0')) / 10;
    }
    return product;
}

std::string_view trimmed(std::string_view input) {
    constexpr std::string_view blanks = " \t\r\n";
    input.remove_prefix(std::min(input.find_first_not_of(blanks), input.size()));
    return input.substr(0, input.find_last_not_of(blanks) + 1);
}

/// The bytes in a unit, or 0 if it is not one. A lone letter is binary, as in ulimit and Docker.
uint64_t unit_bytes(std::string unit) {
    for (char &character : unit) {
        if (character >= 'A' && character <= 'Z') {
            character = static_cast<char>(character - 'A' + 'a');
        }
    }
    if (unit.empty() || unit == "b" || unit == "bytes") {
        return 1;
    }
    const size_t power = std::string_view("kmgt").find(unit[0]);
    const std::string_view suffix = std::string_view(unit).substr(1);
    const bool binary = suffix.empty() || suffix == "i" || suffix == "ib";
    if (power == std::string_view::npos || (!binary && suffix != "b")) {
        return 0;
    }
    uint64_t bytes = 1;
    for (size_t step = 0; step <= power; ++step) {
        bytes *= binary ? 1024 : 1000;
    }
    return bytes;
}

[[noreturn]] void refuse(std::string_view input, const char *why) {
    fail(GPUMEM_ERROR_INVALID_ARGUMENT, "\"", input.substr(0, longest_size_text),
         input.size() > longest_size_text ? "..." : "", "\" is not a size: ", why,
         " (examples: 1073741824, 1GiB, 512 mb, 80%)");
}

} // namespace

std::optional<std::string> read_setting(const char *name) {
    const char *value = secure_getenv(name);
    if (value == nullptr || *value == '\0') {
        return std::nullopt;
    }
    return value;
}

uint64_t parse_size(std::string_view input, uint64_t whole) {
    if (input.size() > longest_size_text) {
        refuse(input, "it is longer than 64 bytes");
    }
    std::string_view rest = trimmed(input);
    const std::string_view digits = take_digits(rest);
    std::string_view fraction;
    if (rest.starts_with('.')) {
        rest.remove_prefix(1);
        fraction = take_digits(rest);
    }
    if (digits.empty() && fraction.empty()) {
        refuse(input, "it does not start with a number that is zero or more");
    }
    uint64_t integer = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), integer).ec ==
        std::errc::result_out_of_range) {
        refuse(input, "it does not fit in 64 bits");
    }
    const bool has_fraction = fraction.find_first_not_of('0') != std::string_view::npos;
    const auto times = [&](uint64_t factor) {
        return Wide{integer} * factor + scale_fraction(fraction, factor);
    };

    rest = trimmed(rest);
    if (rest == "%") {
        if (integer > 100 || (integer == 100 && has_fraction)) {
            refuse(input, "it is more than 100%");
        }
        return static_cast<uint64_t>(times(whole) / 100);
    }
    const uint64_t unit = unit_bytes(std::string(rest));
    if (unit == 0) {
        refuse(input, "its unit is unknown");
    }
    if (unit == 1 && has_fraction) {
        refuse(input, "a fraction needs a unit");
    }
    const Wide bytes = times(unit);
    if (bytes > UINT64_MAX) {
        refuse(input, "it does not fit in 64 bits");
    }
    return static_cast<uint64_t>(bytes);
}

std::optional<uint64_t> read_size_setting(const char *name, uint64_t whole) {
    const std::optional<std::string> value = read_setting(name);
    if (!value) {
        return std::nullopt;
    }
    try {
        return parse_size(*value, whole);
    } catch (const Error &error) {
        throw error.prefixed(text(name, ": "));
    }
}

} // namespace gpumem
