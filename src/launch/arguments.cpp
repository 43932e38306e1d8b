#include "launch/arguments.h"

#include "device/buffer_registry.h"

#include <cstring>

namespace gpumem {
namespace {

/// More than a kernel's 32 KiB of parameters and any sane list of indirect buffers.
constexpr size_t most_arguments = size_t{1} << 24;

[[noreturn, gnu::noinline]] void blame_argument(const Error &error, ptrdiff_t index) {
    throw error.prefixed(text("argument ", index, ": "));
}

} // namespace

[[gnu::flatten]] Arguments::Arguments(std::span<const gpumem_argument_t> given,
                                      const Device &device)
    : given_(given) {
    if (given.size() > most_arguments) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, given.size(), " arguments are more than the limit of ",
             most_arguments);
    }
    held_.reserve(given.size());
    for (const gpumem_argument_t &argument : given) {
        try {
            add(argument, device);
        } catch (const Error &error) {
            blame_argument(error, &argument - given.data());
        }
    }
}

inline void Arguments::add(const gpumem_argument_t &argument, const Device &device) {
    if (argument.kind == GPUMEM_ARGUMENT_VALUE) {
        if (argument.value == nullptr) {
            fail(GPUMEM_ERROR_INVALID_ARGUMENT, "`value` is NULL");
        }
        if (argument.buffer != nullptr || argument.access != 0) {
            fail(GPUMEM_ERROR_INVALID_ARGUMENT, "a value's `buffer` and `access` must be zero");
        }
        parameters_.push_back(to_pointer(to_address(argument.value))); // only read by the driver
        return;
    }
    if (argument.kind != GPUMEM_ARGUMENT_BUFFER && argument.kind != GPUMEM_ARGUMENT_INDIRECT) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "unknown kind ", argument.kind);
    }
    if (argument.value != nullptr || argument.size != 0) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "a buffer's `value` and `size` must be zero");
    }
    Held &held = held_.emplace_back(HandleTable<Buffer>::find({to_address(argument.buffer)}), 0U);
    const Buffer &buffer = *held.buffer;
    buffer.require_reachable_from(device);
    held.address = buffer.address();
    uses_.push_back(buffer.use(access_from(argument.access)));
    if (argument.kind == GPUMEM_ARGUMENT_BUFFER) {
        parameters_.push_back(&held.address);
    }
}

std::string Arguments::describe_pointers() const {
    constexpr size_t longest = 1024;
    std::string description;
    for (const gpumem_argument_t &argument : given_) {
        for (size_t end = sizeof(uint64_t); end <= argument.size && description.size() < longest;
             end += sizeof(uint64_t)) {
            uint64_t word = 0;
            std::memcpy(&word, static_cast<const char *>(argument.value) + end - sizeof word,
                        sizeof word);
            if (const std::string buffer = buffer_registry::describe_address(word);
                !buffer.empty()) {
                description +=
                    text("; argument ", &argument - given_.data(), " points into ", buffer);
            }
        }
    }
    return description;
}

void Arguments::check(std::span<const uint32_t> sizes) const {
    if (parameters_.size() != sizes.size()) {
        fail(GPUMEM_ERROR_SIZE_MISMATCH, "it takes ", sizes.size(), " arguments and was given ",
             parameters_.size(), ": argument ", std::min(parameters_.size(), sizes.size()),
             parameters_.size() < sizes.size() ? " is missing" : " is one too many");
    }
    const uint32_t *expected = sizes.data();
    for (const gpumem_argument_t &argument : given_) {
        if (argument.kind == GPUMEM_ARGUMENT_INDIRECT) {
            continue;
        }
        const size_t size = argument.kind == GPUMEM_ARGUMENT_VALUE ? argument.size : sizeof(void *);
        if (size != *expected) {
            fail(GPUMEM_ERROR_SIZE_MISMATCH, "argument ", &argument - given_.data(), ": it has ",
                 size, " bytes, and the parameter takes ", *expected);
        }
        ++expected;
    }
}

} // namespace gpumem
