#include "model/caller.h"

#include "support/objects.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <sstream>
#include <stdexcept>

namespace gpumem::testing::model {

std::size_t Caller::size_up_to(std::size_t most) {
    const std::size_t bound = std::size_t{2} << below(std::bit_width(most));
    return 1 + below(std::min(bound, most));
}

Bytes Caller::random_bytes(std::size_t size) {
    constexpr std::size_t longest_piece = 256 * KiB;
    static const Bytes stock = noise(2 * longest_piece);
    Bytes bytes(size);
    for (std::size_t done = 0; done < size; done += longest_piece) {
        std::memcpy(&bytes[done], &stock[below(longest_piece)],
                    std::min(longest_piece, size - done));
    }
    return bytes;
}

void Caller::begin_operation(const char *name) {
    operation_ = name;
}

gpumem_status_t Caller::unless_faulted(gpumem_status_t status) {
    if (status == GPUMEM_ERROR_DEVICE_FAULT && fault_is_queued_) {
        has_seen_fault = true;
        throw Faulted();
    }
    return status;
}

void Caller::judge_free(gpumem_status_t status) {
    if (status == GPUMEM_ERROR_DEVICE_FAULT && fault_is_queued_) {
        has_seen_fault = true;
    } else {
        require_status(status, GPUMEM_SUCCESS);
    }
}

void Caller::require_status(gpumem_status_t status, gpumem_status_t expected) const {
    if (status != expected) {
        fail(std::string("the last call gave ") + gpumem_status_name(status) + ", not " +
             gpumem_status_name(expected) + "; the last error is: " + gpumem_last_error_message());
    }
}

void Caller::require(bool holds, const char *promise) const {
    if (!holds) {
        fail(std::string("it does not hold that ") + promise);
    }
}

void Caller::fail(const std::string &reason) const {
    throw std::runtime_error("step " + std::to_string(operations) + " (" + operation_ +
                             "): " + reason + "\n" + last_calls());
}

std::string Caller::last_calls() const {
    std::ostringstream text;
    for (std::uint64_t index = calls - std::min<std::uint64_t>(calls, log_.size()); index < calls;
         ++index) {
        const Entry &entry = log_[index % log_.size()];
        text << "  " << std::dec << entry.step << " " << entry.operation << ": " << entry.function;
        for (std::size_t place = 0; place < entry.argument_count; ++place) {
            const std::uint64_t number = entry.arguments[place];
            text << (place == 0 ? "(" : ", ") << (number >> 32 != 0 ? std::hex : std::dec)
                 << number;
        }
        text << ") "
             << (entry.status == unfinished ? "unfinished" : gpumem_status_name(entry.status))
             << "\n";
    }
    return text.str();
}

} // namespace gpumem::testing::model
