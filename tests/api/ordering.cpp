// Work on the same bytes runs in the order of the calls, and nothing else is made to wait.
// workspace.h tells how these tests show a missing wait.
#include "support/catch.h"
#include "support/raw_driver.h"
#include "support/workspace.h"

#include <functional>
#include <random>

using namespace gpumem::testing;

namespace {

constexpr std::size_t size = Workspace::default_size;

void wait_for_all_on(gpumem_stream_t stream) {
    REQUIRE_OK(gpumem_stream_wait(stream, GPUMEM_WAIT_FOREVER));
}

CUdeviceptr begin_use(gpumem_buffer_t buffer, gpumem_stream_t stream, std::uint32_t access) {
    void *address = nullptr;
    REQUIRE_OK(gpumem_buffer_begin_use(buffer, access, stream, &address));
    return device_pointer(address);
}

// Three streams, and every way to queue a write or a read of a buffer on one.
struct Ordering : Workspace {
    // Each leaves `word` in every word of `target`.
    using Writer = std::function<void(gpumem_stream_t, gpumem_buffer_t target, std::uint32_t word)>;
    // Each leaves a copy of `target` in `copy`.
    using Reader =
        std::function<void(gpumem_stream_t, gpumem_buffer_t target, gpumem_buffer_t copy)>;

    const PrimaryContext current;
    const Stream first = make_stream(context);
    const Stream second = make_stream(context);
    const Stream third = make_stream(context);
    const std::array<Buffer, 3> sources{filled(0), filled(1), filled(2)};

    const std::map<std::string, Writer> writers{
        {"kernel", [&](auto stream, auto target, auto word) { set_words(stream, target, word); }},
        {"copy",
         [&](auto stream, auto target, auto word) {
             REQUIRE_OK(gpumem_buffer_copy_async(target, sources.at(word), stream));
         }},
        {"fill",
         [&](auto stream, auto target, auto word) {
             REQUIRE_OK(gpumem_buffer_fill_async(target, 0, size, &word, sizeof word, stream));
         }},
        {"upload",
         [&](auto stream, auto target, auto word) {
             const Words words(size / sizeof word, word);
             REQUIRE_OK(gpumem_buffer_write_async(target, 0, words.data(), size, stream));
         }},
        {"outside work", [&](auto stream, auto target, auto word) {
             const CUdeviceptr address = begin_use(target, stream, GPUMEM_ACCESS_READ_WRITE);
             REQUIRE_CUDA(cuda().cuMemsetD32Async(address, word, size / 4, raw_stream_of(stream)));
             REQUIRE_OK(gpumem_buffer_end_use(target, GPUMEM_ACCESS_READ_WRITE, stream));
         }}};

    const std::map<std::string, Reader> readers{
        {"kernel", [&](auto stream, auto target, auto copy) { copy_words(stream, copy, target); }},
        {"copy",
         [&](auto stream, auto target, auto copy) {
             REQUIRE_OK(gpumem_buffer_copy_range_async(copy, 0, target, 0, size, stream));
         }},
        {"outside work", [&](auto stream, auto target, auto copy) {
             const CUdeviceptr from = begin_use(target, stream, GPUMEM_ACCESS_READ);
             const CUdeviceptr to = begin_use(copy, stream, GPUMEM_ACCESS_READ_WRITE);
             REQUIRE_CUDA(cuda().cuMemcpyAsync(to, from, size, raw_stream_of(stream)));
             REQUIRE_OK(gpumem_buffer_end_use(target, GPUMEM_ACCESS_READ, stream));
             REQUIRE_OK(gpumem_buffer_end_use(copy, GPUMEM_ACCESS_READ_WRITE, stream));
         }}};
};

} // namespace

TEST_CASE("a read waits for a write on another stream") {
    const Ordering work;
    for (const std::uint32_t kind : memory_kinds) {
        for (const auto &writer : work.writers) {
            for (const auto &reader : work.readers) {
                CAPTURE(kind, writer.first, reader.first);
                const Buffer target = work.filled(0, kind);
                const Buffer copy = work.filled(9);
                work.slow_down(work.first);
                writer.second(work.first, target, 1);
                reader.second(work.second, target, copy);
                wait_for_all_on(work.second);
                CHECK(runs(copy) == Words{1});
            }
        }
    }
}

TEST_CASE("a write waits for a read on another stream") {
    const Ordering work;
    for (const std::uint32_t kind : memory_kinds) {
        for (const auto &reader : work.readers) {
            for (const auto &writer : work.writers) {
                CAPTURE(kind, reader.first, writer.first);
                const Buffer target = work.filled(0, kind);
                const Buffer copy = work.filled(9);
                work.slow_down(work.first);
                reader.second(work.first, target, copy);
                writer.second(work.second, target, 1);
                wait_for_all_on(work.second);
                CHECK(runs(copy) == Words{0});
                CHECK(runs(target) == Words{1});
            }
        }
    }
}

TEST_CASE("a write waits for a write on another stream") {
    const Ordering work;
    for (const auto &earlier : work.writers) {
        for (const auto &later : work.writers) {
            CAPTURE(earlier.first, later.first);
            const Buffer target = work.filled(0);
            work.slow_down(work.first);
            earlier.second(work.first, target, 1);
            later.second(work.second, target, 2);
            wait_for_all_on(work.second);
            wait_for_all_on(work.first);
            CHECK(runs(target) == Words{2});
        }
    }
}

TEST_CASE("blocking calls wait for the earlier work on their bytes") {
    const Ordering work;
    const std::uint32_t two = 2;
    const std::map<std::string, std::function<gpumem_status_t(gpumem_buffer_t)>> writes_of_two{
        {"write", [](auto to) { return gpumem_buffer_write(to, 0, Words(KiB, 2).data(), size); }},
        {"copy", [&](auto to) { return gpumem_buffer_copy(to, work.sources[2]); }},
        {"fill", [&](auto to) { return gpumem_buffer_fill(to, 0, size, &two, sizeof two); }}};

    for (const std::uint32_t kind : memory_kinds) {
        CAPTURE(kind);
        const Buffer target = work.filled(0, kind);
        const Buffer copy = work.filled(9);
        for (const auto &write : writes_of_two) {
            CAPTURE(write.first);
            work.slow_down(work.first);
            work.set_words(work.first, target, 1);
            work.slow_down(work.second);
            work.copy_words(work.second, copy, target);
            REQUIRE_OK(write.second(target));
            CHECK(runs(copy) == Words{1});
            CHECK(runs(target) == Words{2});
        }
        work.slow_down(work.first);
        work.set_words(work.first, target, 3);
        CHECK(runs(target) == Words{3});

        work.slow_down(work.first);
        work.set_words(work.first, target, 4);
        REQUIRE_OK(gpumem_buffer_copy(copy, target));
        CHECK(runs(copy) == Words{4});
    }
}

TEST_CASE("the zeroing of a new buffer is ordered like any other write") {
    const Ordering work;
    auto options = sized<gpumem_buffer_options_t>();
    options.flags = GPUMEM_BUFFER_ZEROED;
    options.stream = work.first;
    Buffer buffer = make_buffer(work.context, size, GPUMEM_MEMORY_DEVICE, work.first);
    work.set_words(work.first, buffer, 7);
    CHECK_OK(buffer.free());

    work.slow_down(work.first);
    REQUIRE_OK(gpumem_buffer_alloc(work.context, size, &options, buffer.out()));
    work.increment_words(work.second, buffer);
    wait_for_all_on(work.second);
    wait_for_all_on(work.first);
    CHECK(runs(buffer) == Words{1});
}

TEST_CASE("a writer waits for every reader") {
    const Workspace work;
    for (const int reader_count : {2, 20}) {
        const Buffer target = work.filled(1);
        const Stream writer = make_stream(work.context);
        std::vector<std::pair<Stream, Buffer>> readers;
        readers.reserve(reader_count);
        for (int index = 0; index < reader_count; ++index) {
            readers.emplace_back(make_stream(work.context), work.filled(0));
        }
        // The first reader is the slowest: it is the one that a later reader could hide.
        work.slow_down(readers.front().first, Workspace::long_delay);
        for (const auto &[stream, copy] : readers) {
            work.slow_down(stream);
            work.copy_words(stream, copy, target);
        }
        work.set_words(writer, target, 2);
        wait_for_all_on(writer);
        for (const auto &reader : readers) {
            CHECK(runs(reader.second) == Words{1});
        }
    }
}

TEST_CASE("every reader waits for the writer") {
    const Ordering work;
    const Buffer target = work.filled(0);
    const Buffer early_copy = work.filled(9);
    const Buffer late_copy = work.filled(9);
    work.slow_down(work.first);
    work.set_words(work.first, target, 1);
    work.copy_words(work.second, early_copy, target);
    work.copy_words(work.third, late_copy, target);
    wait_for_all_on(work.third);
    CHECK(runs(late_copy) == Words{1});
    CHECK(runs(early_copy) == Words{1});
}

TEST_CASE("slices that share even one word are ordered") {
    const Ordering work;
    const Buffer whole = work.filled(0);
    const Buffer low = make_slice(whole, 0, KiB + 4);
    const Buffer high = make_slice(whole, KiB, KiB);
    work.slow_down(work.first);
    work.set_words(work.first, low, 10);
    work.increment_words(work.second, high);
    wait_for_all_on(work.second);
    CHECK(runs(whole) == Words{10, 11, 1, 0});
}

TEST_CASE("work on a whole buffer waits for the work on each of its slices") {
    const Ordering work;
    const Buffer whole = work.filled(0);
    const Buffer low = make_slice(whole, 0, KiB);
    const Buffer high = make_slice(whole, 2 * KiB, KiB);
    work.slow_down(work.first);
    work.set_words(work.first, low, 10);
    work.slow_down(work.second);
    work.set_words(work.second, high, 20);
    work.increment_words(work.third, whole);
    wait_for_all_on(work.third);
    CHECK(runs(whole) == Words{11, 1, 21, 1});
}

TEST_CASE("an indirect argument orders a buffer that the kernel reaches by its address") {
    const Ordering work;
    const Buffer target = work.filled(0);
    const Buffer copy = work.filled(9);
    void *const address = address_of(target);
    work.slow_down(work.first);
    work.set_words(work.first, target, 1);
    REQUIRE_OK(launch(work.kernel("increment_words"), work.second,
                      {value(address), indirect(target), value(std::uint32_t{size / 4})}));
    work.copy_words(work.third, copy, target);
    wait_for_all_on(work.third);
    CHECK(runs(copy) == Words{2});
}

TEST_CASE("a buffer stays ordered on the streams of another context") {
    const Workspace owner;
    const Workspace guest;
    const Stream guest_stream = make_stream(guest.context);
    const Buffer buffer = owner.filled(0);
    owner.slow_down(nullptr);
    owner.set_words(nullptr, buffer, 1);
    guest.increment_words(guest_stream, buffer);
    wait_for_all_on(guest_stream);
    CHECK(runs(buffer) == Words{2});
}

TEST_CASE("work stays ordered after its stream is freed without waiting") {
    const Ordering work;
    const Buffer buffer = work.filled(0);
    Stream doomed = make_stream(work.context);
    work.slow_down(doomed);
    work.set_words(doomed, buffer, 1);
    CHECK_OK(gpumem_stream_free_async(doomed.release()));

    const Stream successor = make_stream(work.context);
    work.increment_words(successor, buffer);
    wait_for_all_on(successor);
    CHECK(runs(buffer) == Words{2});
}

TEST_CASE("random work on random ranges and streams gives the result of the order of the calls") {
    const Ordering work;
    const std::array<gpumem_stream_t, 4> streams{work.first, work.second, work.third, nullptr};
    constexpr std::size_t half = 64;
    const Buffer buffer = work.filled(0, GPUMEM_MEMORY_DEVICE, 2 * half * 4);
    Words model(2 * half, 0);
    std::mt19937 random(7); // NOLINT(bugprone-random-generator-seed): a failure must repeat

    for (std::uint32_t step = 1; step <= 1500; ++step) {
        gpumem_stream_t stream = streams[random() % streams.size()];
        const std::size_t count = 1 + random() % 16;
        const std::size_t to = random() % (2 * half - count + 1);
        const std::size_t from = (to + count + random() % (half - count)) % (2 * half - count + 1);
        const bool disjoint = from + count <= to || to + count <= from;
        Buffer slice = make_slice(buffer, to * 4, count * 4);

        if (const unsigned choice = random() % 8; choice == 0) {
            work.set_words(stream, slice, step);
            std::fill_n(&model[to], count, step);
        } else if (choice < 4 && disjoint) {
            REQUIRE_OK(
                gpumem_buffer_copy_range_async(slice, 0, buffer, from * 4, count * 4, stream));
            std::copy_n(&model[from], count, &model[to]);
        } else {
            work.increment_words(stream, slice);
            for (std::size_t index = to; index < to + count; ++index) {
                ++model[index];
            }
        }
        if (step % 20 == 0 && stream != nullptr) {
            wait_for_all_on(stream);
        }
        if (step % 100 == 0) {
            CAPTURE(step);
            REQUIRE(words_of(buffer) == model);
            work.slow_down(stream);
        }
        REQUIRE_OK(gpumem_buffer_free_async(slice.release()));
    }
}

TEST_CASE("readers do not wait for each other") {
    const Ordering work;
    const Buffer target = work.filled(1);
    const Buffer held_copy = work.filled(0);
    const Buffer copy = work.filled(0);
    const Gate gate(work, work.first);
    work.copy_words(work.first, held_copy, target);

    for (const auto &reader : work.readers) {
        reader.second(work.second, target, copy);
    }
    CHECK(runs(copy) == Words{1});
    CHECK(runs(target) == Words{1});
    CHECK(gate.held());
}

TEST_CASE("work on a slice does not wait for work on the slice next to it") {
    const Ordering work;
    const Buffer whole = work.filled(0, GPUMEM_MEMORY_DEVICE, 2 * size);
    const Buffer low = make_slice(whole, 0, size);
    Buffer high = make_slice(whole, size, size);
    Gate gate(work, work.first);
    work.set_words(work.first, low, 1);

    for (const auto &writer : work.writers) {
        writer.second(work.second, high, 2);
    }
    CHECK(runs(high) == Words{2});
    const std::uint32_t word = 3;
    CHECK_OK(gpumem_buffer_write(whole, size, &word, sizeof word));
    CHECK_OK(gpumem_buffer_wait(high, GPUMEM_WAIT_FOREVER));
    CHECK_OK(high.free());
    CHECK(gate.held());

    gate.open();
    CHECK(runs(whole) == Words{1, 3, 2});
}

TEST_CASE("a wait is for the operation depended on, not for what was queued behind it") {
    const Ordering work;
    Buffer target = work.filled(0);
    const Buffer copy = work.filled(0);
    const Buffer unrelated = work.filled(0);
    work.slow_down(work.first);
    work.set_words(work.first, target, 1);
    const Gate gate(work, work.first);
    work.set_words(work.first, unrelated, 1);

    work.copy_words(work.second, copy, target);
    wait_for_all_on(work.second);
    CHECK(runs(copy) == Words{1});
    CHECK(runs(target) == Words{1});
    CHECK_OK(target.free());
    CHECK(gate.held());
}

TEST_CASE("blocking calls do not wait for other work, even on the default stream") {
    const Ordering work;
    const Buffer buffer = work.filled(0);
    const Gate gate(work, nullptr);
    const std::uint32_t word = 5;
    CHECK_OK(gpumem_buffer_copy(buffer, work.sources[1]));
    CHECK_OK(gpumem_buffer_write(buffer, 0, &word, sizeof word));
    CHECK_OK(gpumem_buffer_fill(buffer, KiB, KiB, &word, sizeof word));
    CHECK(runs(buffer) == Words{5, 1, 5, 1});
    CHECK_BYTES(bytes_of(make_buffer(work.context, noise(100))), noise(100));
    CHECK(gate.held());
}

TEST_CASE("queueing work does not wait for the stream") {
    const Ordering work;
    const Buffer copy = work.filled(0);
    for (const std::uint32_t kind : memory_kinds) {
        const Buffer target = work.filled(0, kind);
        const Gate gate(work, work.first);
        for (const auto &writer : work.writers) {
            CAPTURE(kind, writer.first);
            writer.second(work.first, target, 1);
            REQUIRE(gate.held());
        }
        for (const auto &reader : work.readers) {
            CAPTURE(kind, reader.first);
            reader.second(work.second, target, copy);
            REQUIRE(gate.held());
        }
    }
}

TEST_CASE("a run of one kernel on the same buffers is ordered like separate launches") {
    const Workspace work;
    const Stream looping = make_stream(work.context);
    const Stream other = make_stream(work.context);
    const Buffer counter = work.filled(0);
    const Buffer seen = work.filled(0);
    const auto count = [&](int times) {
        for (int time = 0; time < times; ++time) {
            work.increment_words(looping, counter);
        }
    };

    work.slow_down(looping);
    count(5);
    work.copy_words(other, seen, counter);
    count(5);
    CHECK(runs(seen) == Words{5});

    count(5);
    const Gate gate(work, looping);
    CHECK(runs(counter) == Words{15});
    CHECK(gate.held());
}

TEST_CASE("a run of launches outlives its stream, and the stream's next wait") {
    const Workspace work;
    Stream looping = make_stream(work.context);
    const Buffer counter = work.filled(0);
    for (int round = 0; round < 2; ++round) {
        REQUIRE_OK(gpumem_stream_wait(looping, GPUMEM_WAIT_FOREVER));
        for (int time = 0; time < 4; ++time) {
            work.increment_words(looping, counter);
        }
    }
    REQUIRE_OK(gpumem_stream_free_async(looping.release()));
    CHECK(runs(counter) == Words{8});
}

TEST_CASE("a new buffer at a run's address still waits for the rest of its memory's work") {
    const Workspace work;
    const Stream first = make_stream(work.context);
    const Stream second = make_stream(work.context);
    constexpr std::size_t size = 64 * MiB;
    const auto fill = [](gpumem_buffer_t buffer, std::uint32_t word, gpumem_stream_t stream) {
        REQUIRE_OK(gpumem_buffer_fill_async(buffer, 0, info_of(buffer).size, &word, 4, stream));
    };
    Buffer looped = make_buffer(work.context, size, GPUMEM_MEMORY_DEVICE, first);
    Buffer late = make_buffer(work.context, size, GPUMEM_MEMORY_DEVICE, second);
    fill(looped, 1, first);
    fill(looped, 1, first);
    work.slow_down(second);
    fill(late, 2, second);
    REQUIRE_OK(gpumem_buffer_free_async(late.release()));
    REQUIRE_OK(gpumem_buffer_free_async(looped.release()));

    const Buffer next_user = make_buffer(work.context, 2 * size, GPUMEM_MEMORY_DEVICE, first);
    fill(next_user, 3, first);
    REQUIRE_OK(gpumem_stream_wait(first, GPUMEM_WAIT_FOREVER));
    REQUIRE_OK(gpumem_stream_wait(second, GPUMEM_WAIT_FOREVER));
    for (std::size_t offset = 0; offset < 2 * size; offset += 8 * MiB) {
        CHECK(runs(make_slice(next_user, offset, KiB)) == Words{3});
    }
}
