// The bytes that the transfer benchmarks move: one endless sequence of words that never repeats, so
// that data which is stale, missing or out of place shows. Positions and sizes are in bytes, and
// are multiples of 8.
#pragma once

#include "gpu.h"

namespace bench {

constexpr size_t mebibyte = size_t{1} << 20;
constexpr size_t gibibyte = size_t{1} << 30;

/// The shape of every launch that goes through a whole range.
constexpr unsigned sweep_blocks = 256;
constexpr unsigned sweep_threads = 256;

/// From each word to the next. It is odd, and changes every byte.
constexpr uint64_t pattern_step = 0x9E3779B97F4A7C15;

constexpr uint64_t pattern_word(uint64_t position) {
    return position / sizeof(uint64_t) * pattern_step;
}

// These two use several threads. A check throws if any byte differs.
void write_pattern(std::byte *memory, size_t size, uint64_t position);
void check_pattern(const std::byte *memory, size_t size, uint64_t position);

/// The same for device memory. It uses the raw driver, so gpumem does not check itself.
class DevicePattern {
public:
    void write(CUdeviceptr memory, size_t size, uint64_t position) const;
    void check(CUdeviceptr memory, size_t size, uint64_t position) const;

private:
    void sweep(const RawKernel &kernel, CUdeviceptr memory, size_t size, uint64_t position) const;

    RawKernel writer_ = load_raw_kernel("write_pattern");
    RawKernel checker_ = load_raw_kernel("check_pattern");
    RawPinned differs_ = make_raw_pinned(sizeof(unsigned));
    RawStream stream_ = make_raw_stream();
};

} // namespace bench
