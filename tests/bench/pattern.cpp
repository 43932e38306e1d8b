#include "pattern.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <thread>
#include <vector>

namespace bench {
namespace {

/// Shares out the words of `size` bytes. One thread would take far longer than the copies do.
void share_words(size_t size, const std::function<void(size_t begin, size_t end)> &work) {
    const size_t count = size / sizeof(uint64_t);
    const size_t shares = std::clamp<size_t>(size / (4 * mebibyte), 1, 12);
    std::vector<std::jthread> workers;
    workers.reserve(shares);
    for (size_t share = 0; share < shares; ++share) {
        workers.emplace_back(work, count * share / shares, count * (share + 1) / shares);
    }
}

[[noreturn]] void throw_wrong_bytes(size_t size, const char *where) {
    throw std::runtime_error("a transfer left wrong bytes among " + std::to_string(size) +
                             " on the " + where);
}

} // namespace

void write_pattern(std::byte *memory, size_t size, uint64_t position) {
    auto *const words = reinterpret_cast<uint64_t *>(memory);
    const uint64_t first = pattern_word(position);
    share_words(size, [words, first](size_t begin, size_t end) {
        for (size_t index = begin; index < end; ++index) {
            words[index] = first + index * pattern_step;
        }
    });
}

void check_pattern(const std::byte *memory, size_t size, uint64_t position) {
    const auto *const words = reinterpret_cast<const uint64_t *>(memory);
    const uint64_t first = pattern_word(position);
    std::atomic<uint64_t> all_wrong_bits = 0;
    share_words(size, [words, first, &all_wrong_bits](size_t begin, size_t end) {
        uint64_t wrong_bits = 0;
        for (size_t index = begin; index < end; ++index) {
            wrong_bits |= words[index] ^ (first + index * pattern_step);
        }
        all_wrong_bits |= wrong_bits;
    });
    if (all_wrong_bits != 0) {
        throw_wrong_bytes(size, "host");
    }
}

void DevicePattern::write(CUdeviceptr memory, size_t size, uint64_t position) const {
    sweep(writer_, memory, size, position);
}

void DevicePattern::check(CUdeviceptr memory, size_t size, uint64_t position) const {
    auto *const differs = reinterpret_cast<unsigned *>(differs_.get());
    *differs = 0;
    sweep(checker_, memory, size, position);
    if (*differs != 0) {
        throw_wrong_bytes(size, "device");
    }
}

void DevicePattern::sweep(const RawKernel &kernel, CUdeviceptr memory, size_t size,
                          uint64_t position) const {
    uint64_t count = size / sizeof(uint64_t);
    uint64_t first = pattern_word(position);
    uint64_t step = pattern_step;
    std::byte *differs = differs_.get(); // the writer has no such parameter, and ignores it
    std::array<void *, 5> parameters{&memory, &count, &first, &step, &differs};
    bench::check(raw().cuLaunchKernel(kernel.function, sweep_blocks, 1, 1, sweep_threads, 1, 1, 0,
                                      stream_.get(), parameters.data(), nullptr));
    bench::check(raw().cuStreamSynchronize(stream_.get()));
}

} // namespace bench
