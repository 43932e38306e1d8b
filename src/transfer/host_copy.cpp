#include "transfer/host_copy.h"

#include "base/range.h"
#include "transfer/copy_threads.h"

#include <algorithm>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace gpumem {
namespace {

constexpr size_t cache_line = 64;

#if defined(__x86_64__)

// Each copies whole lines to an aligned destination.

[[gnu::target("avx512f")]] void stream_lines_avx512(char *destination, const char *source,
                                                    size_t size) noexcept {
    // The hardware prefetcher stops at each page's end.
    constexpr size_t ahead = 4096;
    for (size_t at = 0; at < size; at += cache_line) {
        __builtin_prefetch(to_pointer(to_address(source) + at + ahead), 0, 2);
        _mm512_stream_si512(reinterpret_cast<__m512i *>(destination + at),
                            _mm512_loadu_si512(source + at));
    }
}

void stream_lines_sse2(char *destination, const char *source, size_t size) noexcept {
    for (size_t at = 0; at < size; at += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i *>(destination + at),
                         _mm_loadu_si128(reinterpret_cast<const __m128i *>(source + at)));
    }
}

void stream_lines(char *destination, const char *source, size_t size) noexcept {
    static const bool has_avx512 = __builtin_cpu_supports("avx512f");
    (has_avx512 ? stream_lines_avx512 : stream_lines_sse2)(destination, source, size);
    _mm_sfence();
}

#else

void stream_lines(char *destination, const char *source, size_t size) noexcept {
    std::memcpy(destination, source, size);
}

#endif

} // namespace

void streaming_copy(void *destination, const void *source, size_t size) noexcept {
    auto *to = static_cast<char *>(destination);
    const auto *from = static_cast<const char *>(source);
    const size_t head = std::min<size_t>(size, -to_address(to) % cache_line);
    const size_t body = align_down(size - head, cache_line);
    std::memcpy(to, from, head);
    stream_lines(to + head, from + head, body);
    std::memcpy(to + head + body, from + head + body, size - head - body);
}

void copy_on_host(void *destination, const void *source, size_t size) {
    constexpr uint64_t piece = 128 * kibibyte;
    const Range to{to_address(destination), to_address(destination) + size};
    const Range from{to_address(source), to_address(source) + size};
    if (size < mebibyte || to.overlaps(from)) {
        std::memmove(destination, source, size);
        return;
    }
    run_in_parallel((size + piece - 1) / piece, size, [&](uint64_t index) {
        const uint64_t offset = index * piece;
        streaming_copy(to_pointer(to.begin + offset), to_pointer(from.begin + offset),
                       std::min(piece, size - offset));
    });
}

} // namespace gpumem
