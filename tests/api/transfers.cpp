// Copies and fills.
#include "support/catch.h"
#include "support/raw_driver.h"
#include "support/workspace.h"

#include <cstring>

using namespace gpumem::testing;

namespace {

Bytes part(const Bytes &bytes, std::size_t offset, std::size_t size) {
    return {bytes.data() + offset, bytes.data() + offset + size};
}

Bytes patched(Bytes bytes, std::size_t offset, const Bytes &patch) {
    std::memcpy(&bytes[offset], patch.data(), patch.size());
    return bytes;
}

Bytes repeated(const Bytes &pattern, std::size_t size) {
    Bytes bytes(size);
    for (std::size_t index = 0; index < size; ++index) {
        bytes[index] = pattern[index % pattern.size()];
    }
    return bytes;
}

} // namespace

TEST_CASE("bytes make a round trip through every kind of buffer") {
    const Context context = make_context();
    const Stream stream = make_stream(context);
    for (const std::size_t size : {std::size_t{1}, std::size_t{4097}, 3 * MiB + 1}) {
        const Bytes first = noise(size, 1);
        const Bytes second = noise(size, 2);
        for (const std::uint32_t kind : memory_kinds) {
            CAPTURE(kind, size);
            const Buffer buffer = make_buffer(context, size, kind);
            REQUIRE_OK(gpumem_buffer_write(buffer, 0, first.data(), size));
            CHECK_BYTES(bytes_of(buffer), first);

            const Buffer download = make_buffer(context, size, GPUMEM_MEMORY_PINNED);
            REQUIRE_OK(gpumem_buffer_write_async(buffer, 0, second.data(), size, stream));
            REQUIRE_OK(gpumem_buffer_copy_async(download, buffer, stream));
            const auto *downloaded = static_cast<std::uint8_t *>(address_of(download));
            CHECK_BYTES(Bytes(downloaded, downloaded + size), second);
        }
    }
}

TEST_CASE("a write or a read at an offset touches only its own bytes") {
    const Context context = make_context();
    const Bytes patch = noise(33, 2);
    for (const std::uint32_t kind : memory_kinds) {
        CAPTURE(kind);
        const Buffer buffer = make_buffer(context, noise(500), kind);
        const Buffer slice = make_slice(buffer, 200, 100);
        REQUIRE_OK(gpumem_buffer_write(buffer, 7, patch.data(), patch.size()));
        REQUIRE_OK(gpumem_buffer_write_async(slice, 67, patch.data(), patch.size(), nullptr));
        const Bytes expected = patched(patched(noise(500), 7, patch), 267, patch);
        CHECK_BYTES(bytes_of(buffer), expected);

        Bytes host(50, 0xEE);
        REQUIRE_OK(gpumem_buffer_read(slice, 61, &host[5], 39));
        CHECK_BYTES(host, patched(Bytes(50, 0xEE), 5, part(expected, 261, 39)));
    }
}

TEST_CASE("the source of an asynchronous write can be reused at once, even if it is pinned") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    for (const std::size_t size : {std::size_t{64}, MiB}) {
        const Bytes contents = noise(size);
        Bytes pageable(size);
        const Buffer pinned = make_buffer(work.context, size, GPUMEM_MEMORY_PINNED);
        const Buffer managed = make_buffer(work.context, size, GPUMEM_MEMORY_MANAGED);
        for (void *source :
             {static_cast<void *>(pageable.data()), address_of(pinned), address_of(managed)}) {
            for (const std::uint32_t kind : memory_kinds) {
                CAPTURE(size, kind, source == pageable.data());
                const Buffer buffer = make_buffer(work.context, Bytes(size, 0), kind);
                std::memcpy(source, contents.data(), size);
                work.slow_down(stream);
                REQUIRE_OK(gpumem_buffer_write_async(buffer, 0, source, size, stream));
                std::memset(source, 0xFF, size);
                CHECK_BYTES(bytes_of(buffer), contents);
            }
        }
    }
}

TEST_CASE("a blocking write, copy or fill has landed when it returns") {
    const Workspace work;
    const PrimaryContext current;
    const RawStream outside = make_raw_stream();
    const Buffer buffer = work.filled(0, GPUMEM_MEMORY_DEVICE, MiB);
    const Buffer twos = work.filled(2, GPUMEM_MEMORY_DEVICE, MiB);
    const CUdeviceptr last_word = device_pointer(address_of(buffer)) + MiB - 4;
    const auto seen_from_outside = [&] {
        std::uint32_t word = 0;
        REQUIRE_CUDA(cuda().cuMemcpyAsync(device_pointer(&word), last_word, 4, outside.get()));
        REQUIRE_CUDA(cuda().cuStreamSynchronize(outside.get()));
        return word;
    };

    REQUIRE_OK(gpumem_buffer_write(buffer, 0, Words(MiB / 4, 1).data(), MiB));
    CHECK(seen_from_outside() == 1);
    REQUIRE_OK(gpumem_buffer_copy(buffer, twos));
    CHECK(seen_from_outside() == 2);
    const std::uint32_t three = 3;
    REQUIRE_OK(gpumem_buffer_fill(buffer, 0, MiB, &three, sizeof three));
    CHECK(seen_from_outside() == 3);
}

TEST_CASE("buffers, ranges and slices copy between every two kinds") {
    const Context context = make_context();
    const Stream stream = make_stream(context);
    const Bytes contents = noise(1000, 1);
    const Bytes before = noise(1000, 2);
    for (const std::uint32_t from : memory_kinds) {
        for (const std::uint32_t to : memory_kinds) {
            CAPTURE(from, to);
            const Buffer source = make_buffer(context, contents, from);
            const Buffer buffer = make_buffer(context, before, to);
            REQUIRE_OK(gpumem_buffer_copy_range(buffer, 1, source, 501, 99));
            REQUIRE_OK(gpumem_buffer_copy_range_async(buffer, 203, source, 3, 97, stream));
            REQUIRE_OK(gpumem_buffer_copy(make_slice(buffer, 400, 50), make_slice(source, 9, 50)));
            REQUIRE_OK(gpumem_buffer_copy_async(make_slice(buffer, 990, 10),
                                                make_slice(source, 0, 10), stream));
            Bytes expected = patched(before, 1, part(contents, 501, 99));
            expected = patched(expected, 203, part(contents, 3, 97));
            expected = patched(expected, 400, part(contents, 9, 50));
            expected = patched(expected, 990, part(contents, 0, 10));
            CHECK_BYTES(bytes_of(buffer), expected);

            REQUIRE_OK(gpumem_buffer_copy(buffer, source));
            CHECK_BYTES(bytes_of(buffer), contents);
            CHECK_BYTES(bytes_of(source), contents);
        }
    }
}

TEST_CASE("a copy within one buffer works unless its ranges overlap") {
    const Context context = make_context();
    const Buffer buffer = make_buffer(context, noise(200));
    CHECK_ERROR(gpumem_buffer_copy(buffer, buffer), GPUMEM_ERROR_INVALID_ARGUMENT, "overlap");
    CHECK_ERROR(gpumem_buffer_copy_range(buffer, 99, buffer, 0, 100), GPUMEM_ERROR_INVALID_ARGUMENT,
                "overlap");
    CHECK_ERROR(
        gpumem_buffer_copy_async(make_slice(buffer, 0, 100), make_slice(buffer, 99, 100), nullptr),
        GPUMEM_ERROR_INVALID_ARGUMENT, "overlap");
    CHECK_BYTES(bytes_of(buffer), noise(200));

    REQUIRE_OK(gpumem_buffer_copy_range(buffer, 100, buffer, 0, 100));
    CHECK_BYTES(bytes_of(buffer), repeated(noise(100), 200));
}

TEST_CASE("a copy between unequal sizes gives both and writes nothing") {
    const Context context = make_context();
    for (const std::uint32_t small_kind : memory_kinds) {
        for (const std::uint32_t large_kind : memory_kinds) {
            CAPTURE(small_kind, large_kind);
            const Buffer small = make_buffer(context, noise(123, 1), small_kind);
            const Buffer large = make_buffer(context, noise(456, 2), large_kind);
            constexpr gpumem_status_t mismatch = GPUMEM_ERROR_SIZE_MISMATCH;
            CHECK_ERROR(gpumem_buffer_copy(small, large), mismatch, "123", "456");
            CHECK_ERROR(gpumem_buffer_copy(large, small), mismatch, "123", "456");
            CHECK_ERROR(gpumem_buffer_copy_async(small, large, nullptr), mismatch, "123", "456");
            CHECK_ERROR(gpumem_buffer_copy_async(large, small, nullptr), mismatch, "123", "456");
            CHECK_BYTES(bytes_of(small), noise(123, 1));
            CHECK_BYTES(bytes_of(large), noise(456, 2));
        }
    }
}

TEST_CASE("a range that leaves its buffer gives the numbers and writes nothing") {
    const Context context = make_context();
    const Buffer small = make_buffer(context, noise(123, 1));
    const Buffer large = make_buffer(context, noise(456, 2));
    Bytes host = noise(456, 3);
    const char byte = 0;
    const std::vector<std::pair<std::size_t, std::size_t>> ranges{
        {0, 124}, {100, 24}, {124, 1}, {SIZE_MAX, 2}, {2, SIZE_MAX}};

    for (const auto &range : ranges) {
        const auto [offset, size] = range;
        const auto refused = [&](const char *call, gpumem_status_t status) {
            CAPTURE(call, range.first, range.second);
            // A size that leaves both buffers may be reported against either.
            CHECK_ERROR(status, GPUMEM_ERROR_OUT_OF_RANGE, std::to_string(range.second),
                        range.second > 456 ? "123|456" : "123");
        };
        refused("write", gpumem_buffer_write(small, offset, host.data(), size));
        refused("write_async",
                gpumem_buffer_write_async(small, offset, host.data(), size, nullptr));
        refused("read", gpumem_buffer_read(small, offset, host.data(), size));
        refused("copy to", gpumem_buffer_copy_range(small, offset, large, 0, size));
        refused("copy from", gpumem_buffer_copy_range(large, 0, small, offset, size));
        refused("copy_async to",
                gpumem_buffer_copy_range_async(small, offset, large, 0, size, nullptr));
        refused("copy_async from",
                gpumem_buffer_copy_range_async(large, 0, small, offset, size, nullptr));
        refused("fill", gpumem_buffer_fill(small, offset, size, &byte, 1));
        refused("fill_async", gpumem_buffer_fill_async(small, offset, size, &byte, 1, nullptr));
        refused("slice", gpumem_buffer_slice(small, offset, size, Buffer().out()));
    }
    CHECK_BYTES(bytes_of(small), noise(123, 1));
    CHECK_BYTES(bytes_of(large), noise(456, 2));
    CHECK_BYTES(host, noise(456, 3));
}

TEST_CASE("patterns of 1, 2, 4 and 8 bytes fill exactly their range in every kind") {
    const Context context = make_context();
    const Stream stream = make_stream(context);
    const std::vector<Bytes> patterns{{0xA1},
                                      {0xA1, 0xB2},
                                      {0xA1, 0xB2, 0xC3, 0xD4},
                                      {0xA1, 0xB2, 0xC3, 0xD4, 0xE5, 0xF6, 0x07, 0x18},
                                      {0xA1, 0xB2, 0xC3, 0xD4, 0xA1, 0xB2, 0xC3, 0xD4}};
    for (const std::uint32_t kind : memory_kinds) {
        for (const Bytes &pattern : patterns) {
            // The last count is more rows than 16 bits hold, for a fill done in two dimensions.
            for (const std::size_t count : {1, 37, 70'001}) {
                const std::size_t width = pattern.size();
                const std::size_t size = count * width;
                CAPTURE(kind, width, count);
                const Bytes before(size + 4 * width, 0x55);
                const Bytes expected = patched(before, 3 * width, repeated(pattern, size));

                const Buffer buffer = make_buffer(context, before, kind);
                REQUIRE_OK(gpumem_buffer_fill(buffer, 3 * width, size, pattern.data(), width));
                CHECK_BYTES(bytes_of(buffer), expected);

                REQUIRE_OK(gpumem_buffer_write(buffer, 0, before.data(), before.size()));
                Bytes short_lived = pattern;
                REQUIRE_OK(gpumem_buffer_fill_async(buffer, 3 * width, size, short_lived.data(),
                                                    width, stream));
                short_lived.assign(width, 0);
                CHECK_BYTES(bytes_of(buffer), expected);
            }
        }
    }
}

TEST_CASE("a fill refuses other pattern sizes, a ragged size and an unaligned address") {
    const Context context = make_context();
    const Buffer buffer = make_buffer(context, noise(96));
    const Bytes pattern(16, 1);
    constexpr gpumem_status_t invalid = GPUMEM_ERROR_INVALID_ARGUMENT;
    for (const std::size_t width : {0, 3, 16}) {
        CHECK_ERROR(gpumem_buffer_fill(buffer, 0, 48, pattern.data(), width), invalid, "pattern",
                    std::to_string(width));
    }
    CHECK_ERROR(gpumem_buffer_fill(buffer, 0, 12, pattern.data(), 8), invalid, "12", "8");
    CHECK_ERROR(gpumem_buffer_fill_async(buffer, 2, 8, pattern.data(), 4, nullptr), invalid,
                "align|multiple");
    const Buffer odd_slice = make_slice(buffer, 1, 64);
    CHECK_ERROR(gpumem_buffer_fill(odd_slice, 0, 8, pattern.data(), 4), invalid, "align|multiple");
    CHECK_BYTES(bytes_of(buffer), noise(96));

    REQUIRE_OK(gpumem_buffer_fill(odd_slice, 3, 8, pattern.data(), 4));
    CHECK_BYTES(bytes_of(buffer), patched(noise(96), 4, Bytes(8, 1)));
}

TEST_CASE("a fill of pinned memory can span several pages") {
    const Context context = make_context();
    const Buffer buffer = make_buffer(context, 5 * MiB, GPUMEM_MEMORY_PINNED);
    const std::array<std::uint32_t, 2> pattern{0x01020304, 0x05060708};
    REQUIRE_OK(gpumem_buffer_fill_async(buffer, 0, 5 * MiB, pattern.data(), 4, nullptr));
    CHECK(runs(buffer) == Words{pattern[0]});
    REQUIRE_OK(gpumem_buffer_fill(buffer, 8, 5 * MiB - 8, pattern.data(), 8));
    Words expected(5 * MiB / 4, pattern[0]);
    for (std::size_t index = 3; index < expected.size(); index += 2) {
        expected[index] = pattern[1];
    }
    CHECK((words_of(buffer) == expected));
}
