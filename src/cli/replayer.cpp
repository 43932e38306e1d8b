#include "cli/replayer.h"

#include "cli/failure.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace gpumem::cli {
namespace {

struct Mark {
    const char *place;
    size_t offset;
    size_t size;
    uint64_t value; // its first `size` bytes are written
};

// The two marks never overlap, so a block of under 16 bytes gets shorter or empty ones. Their
// values come from the line, which unlike the id is never reused; an odd factor keeps them distinct
// and spreads them over all the bytes.
std::array<Mark, 2> marks_of(const trace::Event &allocation) {
    constexpr uint64_t odd_factor = 0x9E3779B97F4A7C15;
    const uint64_t value = allocation.line * odd_factor;
    const size_t head = std::min<size_t>(allocation.bytes, sizeof value);
    const size_t tail = std::min<size_t>(allocation.bytes - head, sizeof value);
    return {{{"start", 0, head, value}, {"end", allocation.bytes - tail, tail, ~value}}};
}

} // namespace

Replayer::Replayer(const trace::Reader &reader, const gpumem_context_options_t &options,
                   bool verify)
    : reader_(reader), verify_(verify) {
    gpumem_context_t context = nullptr;
    const gpumem_status_t status = gpumem_context_create(&options, &context);
    if (status == GPUMEM_ERROR_INVALID_ARGUMENT) { // a setting such as GPUMEM_LIMIT is wrong
        throw UsageError(gpumem_last_error_message());
    }
    check(status);
    context_.reset(context);

    gpumem_stream_t stream = nullptr;
    check(gpumem_stream_create(context, nullptr, &stream));
    stream_.reset(stream);
}

void Replayer::apply(const trace::Event &event) {
    if (event.operation == trace::Operation::allocate) {
        allocate(event);
    } else {
        free(event);
    }
}

void Replayer::finish() {
    for (const Block &block : blocks_) {
        if (verify_ && block.buffer) {
            check_marks(block, block.allocation.line);
        }
    }
    check(gpumem_stream_wait(stream_.get(), GPUMEM_WAIT_FOREVER));
}

gpumem_pool_stats_t Replayer::stats() const {
    gpumem_pool_stats_t stats{};
    stats.struct_size = sizeof stats;
    check(gpumem_context_get_stats(context_.get(), GPUMEM_MEMORY_DEVICE, &stats));
    return stats;
}

void Replayer::close() {
    for (Block &block : blocks_) {
        check(gpumem_buffer_free(block.buffer.release()));
    }
    check(gpumem_stream_free(stream_.release()));
    check(gpumem_context_free(context_.release()));
}

void Replayer::allocate(const trace::Event &event) {
    if (event.slot >= blocks_.size()) {
        blocks_.resize(event.slot + 1);
    }
    gpumem_buffer_options_t options{};
    options.struct_size = sizeof options;
    options.stream = stream_.get();
    gpumem_buffer_t buffer = nullptr;
    check_at(event.line, gpumem_buffer_alloc(context_.get(), event.bytes, &options, &buffer));

    Block &block = blocks_[event.slot];
    block.buffer.reset(buffer);
    block.allocation = event;
    if (verify_) {
        write_marks(block);
    }
}

void Replayer::free(const trace::Event &event) {
    Block &block = blocks_[event.slot];
    if (verify_) {
        check_marks(block, event.line);
    }
    const gpumem_status_t status = gpumem_buffer_free_async(block.buffer.release());
    if (status != GPUMEM_SUCCESS) {
        // An asynchronous free leaves no message. The health check has one if it was a fault.
        check_at(event.line, gpumem_context_status(context_.get()));
        throw RunError(reader_.locate(event.line) + ": the free gave " +
                       gpumem_status_name(status));
    }
}

void Replayer::write_marks(const Block &block) const {
    for (const Mark &mark : marks_of(block.allocation)) {
        check_at(block.allocation.line,
                 gpumem_buffer_write_async(block.buffer.get(), mark.offset, &mark.value, mark.size,
                                           stream_.get()));
    }
}

void Replayer::check_marks(const Block &block, uint64_t line) const {
    const trace::Event &allocation = block.allocation;
    for (const Mark &mark : marks_of(allocation)) {
        uint64_t found = 0;
        check_at(line, gpumem_buffer_read(block.buffer.get(), mark.offset, &found, mark.size));
        if (std::memcmp(&found, &mark.value, mark.size) != 0) {
            throw RunError(reader_.locate(line) + ": the mark at the " + mark.place + " of id " +
                           std::to_string(allocation.id) + " (" + std::to_string(allocation.bytes) +
                           " bytes, allocated on line " + std::to_string(allocation.line) +
                           ") was overwritten");
        }
    }
}

void Replayer::check_at(uint64_t line, gpumem_status_t status) const {
    if (status != GPUMEM_SUCCESS) {
        throw RunError(reader_.locate(line) + ": " + describe_last_error(status));
    }
}

} // namespace gpumem::cli
