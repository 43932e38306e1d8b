#include "transfer/fill.h"

#include <cstring>

namespace gpumem {
namespace {

/// The driver has no 8-byte fill. This much is written by two strided fills, which are slow for
/// their size, and then doubled by copies.
constexpr uint64_t seed_bytes = 64 * kibibyte;

/// The driver refuses a fill that crosses from one mapped page of pinned memory into the next.
constexpr uint64_t smallest_host_page = 2 * mebibyte;

struct Pattern {
    std::array<unsigned char, 8> bytes{};
    size_t size;

    Pattern(const void *given, size_t given_size) : size(given_size) {
        std::memcpy(bytes.data(), given, size);
        while (size > 1 && std::memcmp(bytes.data(), bytes.data() + size / 2, size / 2) == 0) {
            size /= 2;
        }
    }

    template <typename Word>
    Word word(size_t index = 0) const noexcept {
        Word value = 0;
        std::memcpy(&value, bytes.data() + index * sizeof value, sizeof value);
        return value;
    }
};

void enqueue_wide_fill(Device &device, Range range, MemoryKind kind, const Pattern &pattern,
                       CUstream stream) {
    const Driver &driver = device.driver();
    // The driver makes a copy from host to host on the calling thread, after waiting for the
    // stream.
    const uint64_t seed =
        kind == MemoryKind::pinned ? range.size() : std::min(range.size(), seed_bytes);
    for (size_t half = 0; half < 2; ++half) {
        device.check(driver.cuMemsetD2D32Async(range.begin + 4 * half, 8,
                                               pattern.word<uint32_t>(half), 1, seed / 8, stream),
                     "cuMemsetD2D32Async");
    }
    for (uint64_t filled = seed; filled < range.size(); filled *= 2) {
        device.check(driver.cuMemcpyAsync(range.begin + filled, range.begin,
                                          std::min(filled, range.size() - filled), stream),
                     "cuMemcpyAsync");
    }
}

void enqueue_fill(Device &device, Range range, MemoryKind kind, const Pattern &pattern,
                  CUstream stream) {
    const Driver &driver = device.driver();
    const uint64_t address = range.begin;
    const uint64_t count = range.size() / pattern.size;
    if (pattern.size == 1) {
        device.check(driver.cuMemsetD8Async(address, pattern.word<uint8_t>(), count, stream),
                     "cuMemsetD8Async");
    } else if (pattern.size == 2) {
        device.check(driver.cuMemsetD16Async(address, pattern.word<uint16_t>(), count, stream),
                     "cuMemsetD16Async");
    } else if (pattern.size == 4) {
        device.check(driver.cuMemsetD32Async(address, pattern.word<uint32_t>(), count, stream),
                     "cuMemsetD32Async");
    } else {
        enqueue_wide_fill(device, range, kind, pattern, stream);
    }
}

} // namespace

void fill(const Part &part, const void *pattern, size_t pattern_size, Stream *stream) {
    if (pattern_size > 8 || !std::has_single_bit(pattern_size)) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "a pattern has 1, 2, 4 or 8 bytes, not ", pattern_size);
    }
    const std::array uses{part.use(Access::write)};
    Device &device = part.buffer.device();
    if (stream != nullptr) {
        part.buffer.require_reachable_from(stream->device());
    }
    if (part.range.empty()) {
        device.require_alive();
        return;
    }
    if (part.range.size() % pattern_size != 0 || part.range.begin % pattern_size != 0) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "a fill of ", part.range.size(), " bytes at address ",
             Hex{part.range.begin}, ": both must be multiples of the pattern's ", pattern_size,
             " bytes");
    }
    const Pattern shortest(pattern, pattern_size);
    const MemoryKind kind = part.buffer.kind();
    run_on(stream, part.buffer.context_memory(), {"a fill"}, uses, [&](CUstream raw) {
        for (Range piece{part.range.begin, part.range.begin}; piece.end != part.range.end;) {
            const uint64_t page_end = align_up(piece.end + 1, smallest_host_page);
            piece = {piece.end, kind == MemoryKind::pinned ? std::min(page_end, part.range.end)
                                                           : part.range.end};
            enqueue_fill(stream != nullptr ? stream->device() : device, piece, kind, shortest, raw);
        }
    });
}

void zero_new_buffer(const Buffer &buffer, Stream *stream) {
    if (buffer.size() == 0) {
        return;
    }
    if (buffer.kind() == MemoryKind::pinned) {
        std::memset(to_pointer(buffer.address()), 0, buffer.size());
        // Each replay must zero it again, as it does the other kinds.
        if (stream == nullptr || !stream->is_recording()) {
            return;
        }
    }
    const uint8_t zero = 0;
    fill(buffer, &zero, 1, stream != nullptr ? stream : &stream_to_prepare(buffer));
}

Stream &stream_to_prepare(const Buffer &buffer) {
    StreamSet &streams = buffer.context_memory().streams();
    return buffer.use(Access::write).conflicts().empty() ? streams.unblocked_stream()
                                                         : streams.default_stream();
}

} // namespace gpumem
