// The input is a size setting. The reference works in decimal digits, as one would on paper.
#include "base/error.h"
#include "base/settings.h"
#include "fuzz/target.h"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <optional>
#include <vector>

namespace gpumem::fuzz {
namespace {

std::string multiply(const std::string &left, const std::string &right) {
    std::vector<unsigned> columns(left.size() + right.size());
    for (size_t row = 0; row < left.size(); ++row) {
        for (size_t column = 0; column < right.size(); ++column) {
            columns[row + column + 1] += (left[row] - '0') * (right[column] - '0');
        }
    }
    std::string product(columns.size(), '0');
    unsigned carry = 0;
    for (size_t column = columns.size(); column-- > 0; carry /= 10) {
        carry += columns[column];
        product[column] = static_cast<char>('0' + carry % 10);
    }
    return product;
}

bool exceeds(std::string left, std::string right) {
    const size_t width = std::max(left.size(), right.size());
    return left.insert(0, width - left.size(), '0') > right.insert(0, width - right.size(), '0');
}

std::optional<uint64_t> reference_unit(const std::string &unit) {
    uint64_t binary = 1;
    uint64_t decimal = 1;
    for (const std::string letter : {"k", "m", "g", "t"}) {
        binary *= 1024;
        decimal *= 1000;
        if (unit == letter || unit == letter + "i" || unit == letter + "ib") {
            return binary;
        }
        if (unit == letter + "b") {
            return decimal;
        }
    }
    return unit.empty() || unit == "b" || unit == "bytes" ? std::optional(1) : std::nullopt;
}

std::optional<uint64_t> reference_size(std::string_view input, uint64_t whole) {
    size_t place = 0;
    const auto take = [&](auto belongs) {
        std::string taken;
        for (; place < input.size() && belongs(static_cast<uint8_t>(input[place])); ++place) {
            taken += static_cast<char>(std::tolower(static_cast<uint8_t>(input[place])));
        }
        return taken;
    };
    const auto is_blank = [](int byte) {
        return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
    };
    const auto is_digit = [](int byte) { return byte >= '0' && byte <= '9'; };
    take(is_blank);
    const std::string integer = take(is_digit);
    const std::string point = take([](int byte) { return byte == '.'; });
    const std::string fraction = take(is_digit);
    take(is_blank);
    const std::string unit = take([&](int byte) { return !is_blank(byte); });
    take(is_blank);

    const std::string digits = integer + fraction;
    const bool is_share = unit == "%";
    const std::optional<uint64_t> factor = is_share ? whole : reference_unit(unit);
    if (input.size() > 64 || place != input.size() || digits.empty() || point.size() > 1 ||
        !factor) {
        return std::nullopt;
    }
    if (is_share ? exceeds(digits, "100" + std::string(fraction.size(), '0'))
                 : factor == 1 && exceeds(fraction, "0")) {
        return std::nullopt;
    }
    std::string bytes = "00" + multiply(digits, std::to_string(*factor));
    bytes.resize(bytes.size() - fraction.size() - (is_share ? 2 : 0));
    if (exceeds(bytes, std::to_string(UINT64_MAX))) {
        return std::nullopt;
    }
    return std::stoull(bytes);
}

std::optional<uint64_t> parsed_size(std::string_view input, uint64_t whole) {
    try {
        return parse_size(input, whole);
    } catch (const Error &error) {
        const std::string_view message = error.what();
        EXPECT(error.status() == GPUMEM_ERROR_INVALID_ARGUMENT && message.size() < 256);
        // A setting holds no NUL, which would end the message.
        EXPECT(input.find('\0') != std::string_view::npos ||
               contains(message, input.size() > 64 ? "longer than 64 bytes" : "is not a size"));
        return std::nullopt;
    }
}

} // namespace

bool check_size_input(std::string_view input) {
    std::optional<uint64_t> size;
    for (const uint64_t whole : {uint64_t{1}, uint64_t{85'017'493'504}, UINT64_MAX}) {
        size = parsed_size(input, whole);
        EXPECT(size == reference_size(input, whole));
    }
    return size.has_value();
}

} // namespace gpumem::fuzz
