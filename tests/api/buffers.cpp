// Allocating, slicing, detaching and freeing buffers.
#include "support/catch.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/workspace.h"

#include <cstring>

using namespace gpumem::testing;

TEST_CASE("a new buffer tells its size, kind, owner and label") {
    const Context context = make_context();
    for (const std::uint32_t kind : memory_kinds) {
        CAPTURE(kind);
        std::string label = "weights";
        auto options = sized<gpumem_buffer_options_t>();
        options.kind = kind;
        options.label = label.c_str();
        Buffer buffer;
        REQUIRE_OK(gpumem_buffer_alloc(context, 1001, &options, buffer.out()));
        label[0] = '!';

        const gpumem_buffer_info_t info = info_of(buffer);
        CHECK(info.size == 1001);
        CHECK(info.kind == kind);
        CHECK(info.ownership == GPUMEM_OWNERSHIP_POOL);
        CHECK(info.device == 0);
        CHECK(info.flags == 0);
        CHECK(std::string(info.label) == "weights");
        CHECK_OK(buffer.free());
    }
    CHECK(info_of(make_buffer(context, 1)).label != nullptr);
}

TEST_CASE("a zeroed buffer is zero even in memory that was used before") {
    const Context context = make_context();
    for (const std::uint32_t kind : memory_kinds) {
        for (const std::size_t size : {std::size_t{1}, std::size_t{4099}, MiB + 3}) {
            CAPTURE(kind, size);
            CHECK_OK(make_buffer(context, Bytes(size, 0xFF), kind).free());
            auto options = sized<gpumem_buffer_options_t>();
            options.kind = kind;
            options.flags = GPUMEM_BUFFER_ZEROED;
            Buffer buffer;
            REQUIRE_OK(gpumem_buffer_alloc(context, size, &options, buffer.out()));
            CHECK_BYTES(bytes_of(buffer), Bytes(size, 0));
        }
    }
}

TEST_CASE("vectors that were just uploaded add up on a non-blocking stream every time") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    auto zeroed = sized<gpumem_buffer_options_t>();
    zeroed.flags = GPUMEM_BUFFER_ZEROED;
    constexpr std::uint32_t rounds = is_sanitized ? 10 : 300;

    for (const std::uint32_t count : {100'000U, 250'000U}) {
        // Each round starts one element later, so that the last round's bytes are wrong ones.
        std::vector<float> xs(count + rounds);
        std::vector<float> ys(xs.size());
        std::vector<float> sums(xs.size());
        for (std::size_t index = 0; index < xs.size(); ++index) {
            xs[index] = static_cast<float>(index);
            ys[index] = static_cast<float>(2 * index + 1);
            sums[index] = xs[index] + ys[index];
        }
        const std::size_t size = count * sizeof(float);
        std::vector<float> result(count);
        int wrong_rounds = 0;
        for (std::uint32_t round = 0; round < rounds; ++round) {
            Buffer x;
            Buffer y;
            Buffer sum;
            REQUIRE_OK(gpumem_buffer_alloc(work.context, size, &zeroed, sum.out()));
            REQUIRE_OK(gpumem_buffer_from_host(work.context, &xs[round], size, nullptr, x.out()));
            REQUIRE_OK(gpumem_buffer_from_host(work.context, &ys[round], size, nullptr, y.out()));
            REQUIRE_OK(launch(work.kernel("add"), stream,
                              {reads(x), reads(y), writes(sum), value(count)}, threads_for_data()));
            REQUIRE_OK(gpumem_buffer_read(sum, 0, result.data(), size));
            wrong_rounds += std::memcmp(result.data(), &sums[round], size) != 0;
        }
        CAPTURE(count);
        CHECK(wrong_rounds == 0);
    }
}

TEST_CASE("an array's size is its count times its element size, unless that overflows") {
    const Context context = make_context();
    Buffer buffer;
    REQUIRE_OK(gpumem_buffer_alloc_array(context, 100, 12, nullptr, buffer.out()));
    CHECK(info_of(buffer).size == 1200);

    REQUIRE_OK(gpumem_buffer_alloc_array(context, 0, 8, nullptr, buffer.out()));
    CHECK(info_of(buffer).size == 0);
    REQUIRE_OK(gpumem_buffer_alloc_array(context, SIZE_MAX, 0, nullptr, buffer.out()));
    CHECK(info_of(buffer).size == 0);

    const std::size_t wraps_to_eight_bytes = SIZE_MAX / 8 + 2;
    CHECK_ERROR(gpumem_buffer_alloc_array(context, wraps_to_eight_bytes, 8, nullptr, buffer.out()),
                GPUMEM_ERROR_OUT_OF_RANGE, "overflow", std::to_string(wraps_to_eight_bytes));
    CHECK(stats_of(context).live_bytes == 0);
}

TEST_CASE("an empty buffer works in every call") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    const std::uint32_t pattern = 7;
    for (const std::uint32_t kind : memory_kinds) {
        CAPTURE(kind);
        Buffer empty = make_buffer(work.context, 0, kind);
        const Buffer other = make_buffer(work.context, Bytes{}, kind);
        CHECK(info_of(empty).size == 0);
        CHECK(info_of(empty).kind == kind);
        CHECK(address_of(empty) == nullptr);
        CHECK(info_of(make_slice(empty, 0, 0)).size == 0);
        CHECK_OK(gpumem_buffer_write(empty, 0, nullptr, 0));
        CHECK_OK(gpumem_buffer_write_async(empty, 0, nullptr, 0, stream));
        CHECK_OK(gpumem_buffer_read(empty, 0, nullptr, 0));
        CHECK_OK(gpumem_buffer_copy(empty, other));
        CHECK_OK(gpumem_buffer_copy_async(empty, other, stream));
        CHECK_OK(gpumem_buffer_copy_range(empty, 0, other, 0, 0));
        CHECK_OK(gpumem_buffer_copy_range_async(empty, 0, other, 0, 0, stream));
        CHECK_OK(gpumem_buffer_fill(empty, 0, 0, &pattern, sizeof pattern));
        CHECK_OK(gpumem_buffer_fill_async(empty, 0, 0, &pattern, sizeof pattern, stream));
        void *address = &empty;
        CHECK_OK(gpumem_buffer_begin_use(empty, GPUMEM_ACCESS_READ_WRITE, stream, &address));
        CHECK(address == nullptr);
        CHECK_OK(gpumem_buffer_end_use(empty, GPUMEM_ACCESS_READ_WRITE, stream));
        work.copy_words(stream, empty, other);
        CHECK_OK(gpumem_buffer_wait(empty, GPUMEM_WAIT_FOREVER));
        CHECK_OK(empty.free());
    }
    auto zeroed = sized<gpumem_buffer_options_t>();
    zeroed.flags = GPUMEM_BUFFER_ZEROED;
    CHECK_OK(gpumem_buffer_alloc(work.context, 0, &zeroed, Buffer().out()));
    CHECK_OK(borrow(work.context, nullptr, 0).free());
}

TEST_CASE("an empty range works up to the very end of a buffer") {
    const Context context = make_context();
    const Buffer buffer = make_buffer(context, noise(100));
    CHECK_OK(gpumem_buffer_write(buffer, 100, nullptr, 0));
    CHECK_OK(gpumem_buffer_read(buffer, 100, nullptr, 0));
    CHECK_OK(gpumem_buffer_copy_range(buffer, 100, buffer, 100, 0));
    CHECK(address_of(make_slice(buffer, 100, 0)) == nullptr);
    CHECK_ERROR(gpumem_buffer_write(buffer, 101, nullptr, 0), GPUMEM_ERROR_OUT_OF_RANGE, "101");
    CHECK_BYTES(bytes_of(buffer), noise(100));
}

TEST_CASE("a slice is a window on its parent, and so is a slice of a slice") {
    const Context context = make_context();
    for (const std::uint32_t kind : memory_kinds) {
        CAPTURE(kind);
        const Buffer whole = make_buffer(context, Bytes{0, 1, 2, 3, 4, 5, 6, 7}, kind);
        const Buffer middle = make_slice(whole, 2, 5);
        const Buffer inner = make_slice(middle, 1, 2);
        CHECK_BYTES(bytes_of(middle), Bytes({2, 3, 4, 5, 6}));
        CHECK(info_of(inner).kind == kind);
        CHECK(device_pointer(address_of(inner)) == device_pointer(address_of(whole)) + 3);

        REQUIRE_OK(gpumem_buffer_write(inner, 0, Bytes{30, 40}.data(), 2));
        CHECK_BYTES(bytes_of(whole), Bytes({0, 1, 2, 30, 40, 5, 6, 7}));
        CHECK_ERROR(gpumem_buffer_write(inner, 0, "abc", 3), GPUMEM_ERROR_OUT_OF_RANGE, "3", "2");
        CHECK_ERROR(gpumem_buffer_slice(middle, 1, 5, Buffer().out()), GPUMEM_ERROR_OUT_OF_RANGE,
                    "5");
    }
}

TEST_CASE("a slice keeps the memory alive after its parent is freed") {
    const Workspace work;
    Buffer whole = work.filled(7);
    Buffer slice = make_slice(whole, KiB, KiB);
    CHECK_OK(whole.free());
    CHECK(stats_of(work.context).live_blocks == 1);

    CHECK_OK(work.filled(9).free());
    CHECK(runs(slice) == Words{7});
    CHECK_OK(slice.free());
    CHECK(stats_of(work.context).live_blocks == 0);
}

TEST_CASE("buffers of odd sizes get every alignment from 16 bytes to 2 MiB") {
    const Context context = make_context();
    for (const std::uint32_t kind : memory_kinds) {
        std::vector<Buffer> buffers;
        for (std::size_t alignment = 16; alignment <= 2 * MiB; alignment *= 2) {
            for (const std::size_t size : {std::size_t{1}, std::size_t{777}, alignment / 4 + 1}) {
                CAPTURE(kind, alignment, size);
                auto options = sized<gpumem_buffer_options_t>();
                options.kind = kind;
                options.alignment = alignment;
                const Bytes contents = noise(size, buffers.size());
                REQUIRE_OK(gpumem_buffer_from_host(context, contents.data(), size, &options,
                                                   buffers.emplace_back().out()));
                const CUdeviceptr address = device_pointer(address_of(buffers.back()));
                CHECK(address % std::max<std::size_t>(alignment, 256) == 0);
            }
        }
        for (std::size_t index = 0; index < buffers.size(); ++index) {
            CHECK_BYTES(bytes_of(buffers[index]), noise(info_of(buffers[index]).size, index));
        }
    }
}

TEST_CASE("the largest alignment is 1 GiB, and any must be a power of two") {
    const Context context = make_context();
    auto options = sized<gpumem_buffer_options_t>();
    options.alignment = GiB;
    Buffer buffer;
    REQUIRE_OK(gpumem_buffer_alloc(context, 5, &options, buffer.out()));
    CHECK(device_pointer(address_of(buffer)) % GiB == 0);

    for (const std::uint32_t kind : memory_kinds) {
        for (const std::size_t alignment : {std::size_t{3}, std::size_t{768}, 2 * GiB, SIZE_MAX}) {
            CAPTURE(kind);
            options.kind = kind;
            options.alignment = alignment;
            CHECK_ERROR(gpumem_buffer_alloc(context, 5, &options, buffer.out()),
                        GPUMEM_ERROR_INVALID_ARGUMENT, "alignment", std::to_string(alignment));
        }
    }
}

TEST_CASE("the CPU and kernels share a pinned or managed buffer through its address") {
    const Workspace work;
    for (const std::uint32_t kind : {GPUMEM_MEMORY_PINNED, GPUMEM_MEMORY_MANAGED}) {
        CAPTURE(kind);
        const Buffer buffer = make_buffer(work.context, sizeof(std::uint32_t), kind);
        auto *word = static_cast<std::uint32_t *>(address_of(buffer));
        *word = 41;
        work.slow_down(nullptr);
        work.increment_words(nullptr, buffer);
        CHECK(address_of(buffer) == word);
        CHECK(*word == 42);
    }
}

TEST_CASE("a detached buffer outlives its context's handle and is taken back once") {
    for (const std::uint32_t kind : memory_kinds) {
        CAPTURE(kind);
        Context context = make_context();
        Buffer buffer = make_buffer(context, noise(1000), kind);
        void *const address = address_of(buffer);
        gpumem_buffer_t traded = buffer.release();
        void *raw = nullptr;
        REQUIRE_OK(gpumem_buffer_detach(traded, &raw));
        CHECK(raw == address);
        CHECK_STATUS(gpumem_buffer_free(traded), GPUMEM_ERROR_INVALID_HANDLE);
        CHECK_OK(make_buffer(context, noise(1000, 2), kind).free());
        CHECK_OK(context.free());

        CHECK_ERROR(gpumem_buffer_attach(raw, 999, buffer.out()), GPUMEM_ERROR_SIZE_MISMATCH, "999",
                    "1000");
        CHECK_ERROR(gpumem_buffer_attach(static_cast<char *>(raw) + 1, 999, buffer.out()),
                    GPUMEM_ERROR_NOT_FOUND, "detach");
        REQUIRE_OK(gpumem_buffer_attach(raw, 1000, buffer.out()));
        CHECK_ERROR(gpumem_buffer_attach(raw, 1000, Buffer().out()), GPUMEM_ERROR_NOT_FOUND);
        CHECK(info_of(buffer).kind == kind);
        CHECK_BYTES(bytes_of(buffer), noise(1000));
        CHECK_OK(buffer.free());
    }
}

TEST_CASE("detaching waits for the buffer's work") {
    const Workspace work;
    Buffer buffer = work.filled(1, GPUMEM_MEMORY_PINNED);
    work.slow_down(nullptr);
    work.set_words(nullptr, buffer, 2);
    void *raw = nullptr;
    REQUIRE_OK(gpumem_buffer_detach(buffer.release(), &raw));
    CHECK(*static_cast<std::uint32_t *>(raw) == 2);
    CHECK_OK(gpumem_buffer_attach(raw, Workspace::default_size, buffer.out()));
}

TEST_CASE("empty buffers detach to distinct pointers") {
    const Context context = make_context();
    void *first = nullptr;
    void *second = nullptr;
    REQUIRE_OK(gpumem_buffer_detach(make_buffer(context, 0).release(), &first));
    REQUIRE_OK(gpumem_buffer_detach(make_buffer(context, 0).release(), &second));
    CHECK(first != nullptr);
    CHECK(first != second);
    CHECK_OK(gpumem_buffer_attach(first, 0, Buffer().out()));
    CHECK_OK(gpumem_buffer_attach(second, 0, Buffer().out()));
}

TEST_CASE("a slice or a borrowed buffer cannot be detached, and keeps its handle") {
    const Workspace work;
    const PrimaryContext current;
    const RawMemory foreign(KiB, 7);
    const Buffer slice = make_slice(work.filled(7), 0, KiB);
    const Buffer borrowed = borrow(work.context, foreign.at(), KiB);
    for (gpumem_buffer_t buffer : std::array<gpumem_buffer_t, 2>{slice, borrowed}) {
        void *raw = buffer;
        CHECK_ERROR(gpumem_buffer_detach(buffer, &raw), GPUMEM_ERROR_INVALID_ARGUMENT, "detach");
        CHECK(raw == nullptr);
        CHECK(runs(buffer) == Words{7});
    }
}

TEST_CASE("one buffer can take three quarters of the device") {
    const Context context = make_context();
    const std::size_t size = device_info().total_bytes / 4 * 3;
    Buffer buffer = make_buffer(context, size);
    CHECK(info_of(buffer).size == size);

    // The second offset is the first again if it is cut to 32 bits.
    const std::array<std::size_t, 3> offsets{0, std::min(4 * GiB, size / 2), size - KiB};
    for (std::size_t index = 0; index < offsets.size(); ++index) {
        REQUIRE_OK(gpumem_buffer_write(buffer, offsets[index], noise(KiB, index).data(), KiB));
    }
    for (std::size_t index = 0; index < offsets.size(); ++index) {
        CHECK_BYTES(bytes_of(make_slice(buffer, offsets[index], KiB)), noise(KiB, index));
    }
    CHECK_OK(buffer.free());
}
