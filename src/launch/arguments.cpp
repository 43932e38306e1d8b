#include "launch/arguments.h"

namespace gpumem {
namespace {

/// More than a kernel's 32 KiB of parameters and any sane list of indirect buffers.
constexpr size_t most_arguments = size_t{1} << 24;

} // namespace

Access access_from(uint32_t access) {
    if (access != GPUMEM_ACCESS_READ_WRITE && access != GPUMEM_ACCESS_READ) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "unknown access ", access);
    }
    return access == GPUMEM_ACCESS_READ ? Access::read : Access::write;
}

Arguments::Arguments(std::span<const gpumem_argument_t> given, const std::vector<uint32_t> *sizes,
                     const Stream &stream) {
    if (given.size() > most_arguments) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, given.size(), " arguments are more than the limit of ",
             most_arguments);
    }
    addresses_.reserve(static_cast<uint32_t>(given.size()));
    for (size_t index = 0; index < given.size(); ++index) {
        try {
            add(given[index], sizes, stream);
        } catch (const Error &error) {
            throw error.prefixed(text("argument ", index, ": "));
        }
    }
    if (sizes != nullptr && parameters_.size() != sizes->size()) {
        const bool too_few = parameters_.size() < sizes->size();
        fail(GPUMEM_ERROR_SIZE_MISMATCH, "it takes ", sizes->size(), " arguments and was given ",
             parameters_.size(), ": argument ", std::min(parameters_.size(), sizes->size()),
             too_few ? " is missing" : " is one too many");
    }
}

inline void Arguments::add(const gpumem_argument_t &argument, const std::vector<uint32_t> *sizes,
                           const Stream &stream) {
    size_t size = sizeof(uint64_t);
    switch (argument.kind) {
    case GPUMEM_ARGUMENT_VALUE:
        if (argument.value == nullptr) {
            fail(GPUMEM_ERROR_INVALID_ARGUMENT, "`value` is NULL");
        }
        if (argument.buffer != nullptr || argument.access != 0) {
            fail(GPUMEM_ERROR_INVALID_ARGUMENT, "a value's `buffer` and `access` must be zero");
        }
        size = argument.size;
        // The driver only reads through these pointers.
        parameters_.push_back(const_cast<void *>(argument.value)); // NOLINT(*-const-cast)
        break;
    case GPUMEM_ARGUMENT_BUFFER:
        addresses_.push_back(add_buffer(argument, stream));
        parameters_.push_back(addresses_.end() - 1);
        break;
    case GPUMEM_ARGUMENT_INDIRECT:
        add_buffer(argument, stream);
        return;
    default:
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "unknown kind ", argument.kind);
    }

    const size_t position = parameters_.size() - 1;
    if (sizes != nullptr && position < sizes->size() && (*sizes)[position] != size) {
        fail(GPUMEM_ERROR_SIZE_MISMATCH, "it has ", size, " bytes, and the parameter takes ",
             (*sizes)[position]);
    }
}

inline uint64_t Arguments::add_buffer(const gpumem_argument_t &argument, const Stream &stream) {
    if (argument.value != nullptr || argument.size != 0) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "a buffer's `value` and `size` must be zero");
    }
    Ref<Buffer> buffer = HandleTable<Buffer>::find({to_address(argument.buffer)});
    buffer->require_reachable_from(stream.device());
    uses_.push_back(buffer->use(access_from(argument.access)));
    const uint64_t address = buffer->address();
    buffers_.push_back(std::move(buffer));
    return address;
}

} // namespace gpumem
