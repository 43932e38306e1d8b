#include "base/setting_text.h"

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

std::string_view trimmed(std::string_view input) noexcept {
    constexpr std::string_view blanks = " \t\r\n";
    input.remove_prefix(std::min(input.find_first_not_of(blanks), input.size()));
    input.remove_suffix(input.size() - (input.find_last_not_of(blanks) + 1));
    return input;
}

/// The same in every locale.
char lowered(char character) noexcept {
    return character >= 'A' && character <= 'Z' ? static_cast<char>(character - 'A' + 'a')
                                                : character;
}

bool is_any_word(std::string_view input, std::initializer_list<std::string_view> words) noexcept {
    return std::ranges::any_of(words, [&](std::string_view word) { return is_word(input, word); });
}

/// The bytes in a unit, or 0 if it is not one. A lone letter is binary, as in ulimit and Docker.
uint64_t unit_bytes(std::string unit) {
    std::ranges::transform(unit, unit.begin(), lowered);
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

SizeReading not_a_size(std::string_view input, const char *why) {
    std::string problem = "\"";
    problem.append(input.substr(0, longest_size_text))
        .append(input.size() > longest_size_text ? "..." : "")
        .append("\" is not a size: ")
        .append(why)
        .append(" (examples: 1073741824, 1GiB, 512 mb, 80%)");
    return {0, std::move(problem)};
}

} // namespace

std::optional<std::string> read_setting(const char *name) {
    const char *value = secure_getenv(name);
    if (value == nullptr || trimmed(value).empty()) {
        return std::nullopt;
    }
    return std::string(trimmed(value));
}

bool is_word(std::string_view input, std::string_view word) noexcept {
    return std::ranges::equal(trimmed(input), word, {}, lowered, lowered);
}

bool means_on(std::string_view input) noexcept {
    return is_any_word(input, {"1", "on", "true", "t", "yes", "y", "enable", "enabled"});
}

bool means_off(std::string_view input) noexcept {
    return is_any_word(input, {"0", "off", "false", "f", "no", "n", "disable", "disabled", "none"});
}

bool means_no_limit(std::string_view input) noexcept {
    return is_word(input, "unlimited") || (means_off(input) && !is_word(input, "0"));
}

std::optional<uint64_t> read_count(std::string_view input, uint64_t most) noexcept {
    input = trimmed(input);
    uint64_t count = 0;
    const auto [stop, error] = std::from_chars(input.data(), input.data() + input.size(), count);
    if (error != std::errc() || stop != input.data() + input.size() || count > most) {
        return std::nullopt;
    }
    return count;
}

SizeReading read_size(std::string_view input, uint64_t whole) {
    if (input.size() > longest_size_text) {
        return not_a_size(input, "it is longer than 64 bytes");
    }
    std::string_view rest = trimmed(input);
    const std::string_view digits = take_digits(rest);
    std::string_view fraction;
    if (rest.starts_with('.')) {
        rest.remove_prefix(1);
        fraction = take_digits(rest);
    }
    if (digits.empty() && fraction.empty()) {
        return not_a_size(input, "it does not start with a number that is zero or more");
    }
    uint64_t integer = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), integer).ec ==
        std::errc::result_out_of_range) {
        return not_a_size(input, "it does not fit in 64 bits");
    }
    const bool has_fraction = fraction.find_first_not_of('0') != std::string_view::npos;
    const auto times = [&](uint64_t factor) {
        return Wide{integer} * factor + scale_fraction(fraction, factor);
    };

    rest = trimmed(rest);
    if (rest == "%") {
        if (integer > 100 || (integer == 100 && has_fraction)) {
            return not_a_size(input, "it is more than 100%");
        }
        return {static_cast<uint64_t>(times(whole) / 100), {}};
    }
    const uint64_t unit = unit_bytes(std::string(rest));
    if (unit == 0) {
        return not_a_size(input, "its unit is unknown");
    }
    if (unit == 1 && has_fraction) {
        return not_a_size(input, "a fraction needs a unit");
    }
    const Wide bytes = times(unit);
    if (bytes > UINT64_MAX) {
        return not_a_size(input, "it does not fit in 64 bits");
    }
    return {static_cast<uint64_t>(bytes), {}};
}

} // namespace gpumem
