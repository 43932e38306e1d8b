// Pitched and batched copies, compared with the same copies made by plain loops.
#include "support/catch.h"
#include "support/handle_types.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <random>

using namespace gpumem::testing;

namespace bulk_copies {
namespace {

constexpr gpumem_status_t refused = GPUMEM_ERROR_INVALID_ARGUMENT;
constexpr gpumem_status_t too_far = GPUMEM_ERROR_OUT_OF_RANGE;
constexpr std::uint32_t ordinary = 99;
constexpr std::array<std::uint32_t, 4> all_kinds{GPUMEM_MEMORY_DEVICE, GPUMEM_MEMORY_PINNED,
                                                 GPUMEM_MEMORY_MANAGED, ordinary};

// A buffer or ordinary host memory, and what it should hold.
struct Memory {
    Memory(gpumem_context_t context, std::uint32_t kind, Bytes contents)
        : expected(std::move(contents)) {
        if (kind == ordinary) {
            host = expected;
        } else {
            buffer = make_buffer(context, expected, kind);
        }
    }

    gpumem_place_t at(std::size_t offset) {
        return {buffer, host.empty() ? nullptr : host.data(), offset};
    }
    void check() const { CHECK_BYTES(host.empty() ? bytes_of(buffer) : host, expected); }

    Bytes expected;
    Bytes host;
    Buffer buffer;
};

struct Dice {
    std::size_t operator()(std::size_t least, std::size_t most) {
        return least + engine() % (most - least + 1);
    }
    std::mt19937_64 engine{4}; // NOLINT(cert-msc*): a failure must repeat
};

struct Size {
    std::size_t width, height, depth;
};

struct Layout {
    std::size_t offset, row_pitch, layer_pitch;

    std::size_t row(std::size_t index, std::size_t layer) const {
        return offset + index * row_pitch + layer * layer_pitch;
    }
    std::size_t end(Size size) const { return row(size.height - 1, size.depth - 1) + size.width; }
};

// With and without gaps, and with layers that are and are not whole rows apart.
Layout random_layout(Dice &dice, Size size) {
    const std::size_t row_pitch = size.width + dice(0, 1) * dice(1, 20);
    const std::array<std::size_t, 4> layer_pitches{
        size.height * row_pitch, (size.height + 2) * row_pitch,
        size.height * row_pitch + dice(1, 9), (size.height - 1) * row_pitch + size.width};
    return {dice(0, 50), row_pitch, layer_pitches.at(dice(0, 3))};
}

gpumem_pitched_copy_t pitched(Memory &to, Layout to_layout, Memory &from, Layout from_layout,
                              Size size) {
    auto copy = sized<gpumem_pitched_copy_t>();
    copy.width = size.width;
    copy.height = size.height;
    copy.depth = size.depth;
    copy.destination = to.at(to_layout.offset);
    copy.destination_row_pitch = to_layout.row_pitch;
    copy.destination_layer_pitch = to_layout.layer_pitch;
    copy.source = from.at(from_layout.offset);
    copy.source_row_pitch = from_layout.row_pitch;
    copy.source_layer_pitch = from_layout.layer_pitch;
    return copy;
}

// Describes a copy, and makes it in the model.
gpumem_pitched_copy_t modelled(Memory &to, Layout to_layout, Memory &from, Layout from_layout,
                               Size size) {
    for (std::size_t layer = 0; layer < size.depth; ++layer) {
        for (std::size_t row = 0; row < size.height; ++row) {
            std::memcpy(&to.expected[to_layout.row(row, layer)],
                        &from.expected[from_layout.row(row, layer)], size.width);
        }
    }
    return pitched(to, to_layout, from, from_layout, size);
}

gpumem_copy_t modelled(Memory &to, std::size_t to_offset, Memory &from, std::size_t from_offset,
                       std::size_t size) {
    std::memcpy(to.expected.data() + to_offset, from.expected.data() + from_offset, size);
    return {to.at(to_offset), from.at(from_offset), size};
}

using Copies = std::vector<gpumem_copy_t>;

// With no stream, these block.
gpumem_status_t run(const gpumem_pitched_copy_t &copy, gpumem_stream_t stream = nullptr) {
    return stream == nullptr ? gpumem_copy_pitched(&copy)
                             : gpumem_copy_pitched_async(&copy, stream);
}

gpumem_status_t run(const Copies &copies, gpumem_stream_t stream = nullptr) {
    return stream == nullptr ? gpumem_copy_batch(copies.data(), copies.size())
                             : gpumem_copy_batch_async(copies.data(), copies.size(), stream);
}

struct Bench : Workspace {
    Memory memory(std::uint32_t kind, std::size_t size) const {
        static const Bytes stock = noise(12 * MiB);
        const std::uint8_t *first = stock.data() + 257 * ++made % MiB;
        REQUIRE(size <= stock.size() - MiB);
        return {context, kind, Bytes(first, first + size)};
    }

    std::array<gpumem_stream_t, 2> ways() const { return {nullptr, stream}; }

    // Every pair of kinds that a call takes, blocking and not.
    void for_each_route(
        const std::function<void(std::uint32_t, std::uint32_t, gpumem_stream_t)> &body) const {
        for (gpumem_stream_t way : ways()) {
            for (const std::uint32_t to : all_kinds) {
                for (const std::uint32_t from : all_kinds) {
                    if (to != ordinary || (from != ordinary && way == nullptr)) {
                        CAPTURE(to, from, way);
                        body(to, from, way);
                    }
                }
            }
        }
    }

    void check_box(std::uint32_t to_kind, Layout to_layout, std::uint32_t from_kind,
                   Layout from_layout, Size size, gpumem_stream_t way) const {
        CAPTURE(size.width, size.height, size.depth, to_layout.row_pitch, to_layout.layer_pitch,
                from_layout.row_pitch, from_layout.layer_pitch);
        Memory to = memory(to_kind, to_layout.end(size));
        Memory from = memory(from_kind, from_layout.end(size));
        REQUIRE_OK(run(modelled(to, to_layout, from, from_layout, size), way));
        std::fill(from.host.begin(), from.host.end(), 0);
        to.check();
    }

    void check_random_boxes(int count) const {
        Dice dice;
        for_each_route([&](std::uint32_t to, std::uint32_t from, gpumem_stream_t way) {
            for (int round = 0; round < count; ++round) {
                const Size size{dice(1, 40), dice(1, 5), dice(1, 5)};
                const Layout to_layout = random_layout(dice, size);
                check_box(to, to_layout, from, random_layout(dice, size), size, way);
            }
        });
    }

    // Fills a memory of each kind, with some gaps, from random places in memory of every kind.
    void check_random_batch(gpumem_stream_t way, std::size_t largest, std::size_t size) const {
        CAPTURE(way, largest);
        Dice dice;
        std::deque<Memory> sources;
        std::deque<Memory> destinations;
        for (const std::uint32_t kind : all_kinds) {
            sources.push_back(memory(kind, size));
        }
        Copies copies;
        for (const std::uint32_t kind : all_kinds) {
            if (kind == ordinary && way != nullptr) {
                continue;
            }
            Memory &to = destinations.emplace_back(memory(kind, size));
            for (std::size_t offset = 0, turn = 0; offset + largest <= size; ++turn) {
                const std::size_t bytes = dice(0, largest);
                Memory &from = sources[turn % (kind == ordinary ? 3 : 4)];
                copies.push_back(modelled(to, offset, from, dice(0, size - bytes), bytes));
                offset += bytes + dice(0, 1) * dice(1, 9);
            }
        }
        std::shuffle(copies.begin(), copies.end(), dice.engine);
        REQUIRE_OK(run(copies, way));
        std::fill(sources.back().host.begin(), sources.back().host.end(), 0);
        for (const Memory &to : destinations) {
            to.check();
        }
    }

    Stream stream = make_stream(context);
    Stream other = make_stream(context);
    mutable std::size_t made = 0;
};

// Copies words 0 and 2 of the source, as a rectangle or as a batch.
gpumem_status_t copy_two_words(bool as_batch, gpumem_place_t to, gpumem_place_t from,
                               gpumem_stream_t stream) {
    if (as_batch) {
        return run({{to, from, 4}, {{to.buffer, to.host, 8}, {from.buffer, from.host, 8}, 4}},
                   stream);
    }
    return run({sizeof(gpumem_pitched_copy_t), 0, 4, 2, 1, to, 8, 0, from, 8, 0}, stream);
}

gpumem_place_t start_of(gpumem_buffer_t buffer) {
    return {buffer, nullptr, 0};
}

} // namespace

TEST_CASE("boxes of random shapes are copied between all kinds of memory") {
    Bench().check_random_boxes(16);
}

TEST_CASE("boxes of many bands arrive whole, however they have to be cut") {
    const Bench bench;
    constexpr std::uint32_t device = GPUMEM_MEMORY_DEVICE;
    constexpr std::uint32_t pinned = GPUMEM_MEMORY_PINNED;
    for (const Size size :
         {Size{4099, 1100, 1}, Size{4 * MiB + 3, 2, 1}, Size{1001, 31, 140}, Size{3001, 500, 3}}) {
        const Layout first{3, size.width + 5, (size.width + 5) * (size.height + 1)};
        const Layout second{1, size.width + 64, (size.width + 64) * size.height + 7};
        for (gpumem_stream_t way : bench.ways()) {
            bench.check_box(device, first, ordinary, second, size, way);
            bench.check_box(pinned, second, way == nullptr ? pinned : ordinary, first, size, way);
        }
        bench.check_box(ordinary, first, device, second, size, nullptr);
        bench.check_box(device, first, device, first, size, nullptr);
    }
}

TEST_CASE("pitches and a depth of 0 take their defaults") {
    const Bench bench;
    Memory to = bench.memory(GPUMEM_MEMORY_DEVICE, 200);
    Memory from = bench.memory(ordinary, 200);
    modelled(to, {0, 7, 21}, from, {0, 5, 15}, {5, 3, 2});
    REQUIRE_OK(run(pitched(to, {0, 7, 0}, from, {0, 0, 0}, {5, 3, 2})));
    modelled(to, {100, 5, 15}, from, {0, 9, 27}, {5, 3, 1});
    const gpumem_pitched_copy_t flat = pitched(to, {100, 0, 0}, from, {0, 9, 0}, {5, 3, 0});
    REQUIRE_OK(gpumem_copy_pitched_async(&flat, nullptr));
    to.check();
}

TEST_CASE("two boxes of one buffer can be the ends exactly when they share no byte") {
    const Bench bench;
    Dice dice;
    int overlapping = 0;
    constexpr int rounds = 300;
    for (int round = 0; round < rounds; ++round) {
        const Size size{dice(1, 4), dice(1, 4), dice(1, 2)};
        const Layout to = random_layout(dice, size);
        const Layout from = dice(0, 1) == 0 ? random_layout(dice, size)
                                            : Layout{dice(0, 50), to.row_pitch, to.layer_pitch};
        Memory image = bench.memory(memory_kinds.at(round % 3), 400);
        std::array<int, 400> touches{};
        for (std::size_t row = 0; row < size.height * size.depth; ++row) {
            for (std::size_t column = 0; column < size.width; ++column) {
                ++touches.at(to.row(row % size.height, row / size.height) + column);
                ++touches.at(from.row(row % size.height, row / size.height) + column);
            }
        }
        gpumem_stream_t way = bench.ways().at(round % 2);
        CAPTURE(round);
        if (std::count(touches.begin(), touches.end(), 2) != 0) {
            ++overlapping;
            CHECK_ERROR(run(pitched(image, to, image, from, size), way), refused, "overlap");
        } else {
            CHECK_OK(run(modelled(image, to, image, from, size), way));
        }
        image.check();
    }
    CHECK(overlapping > rounds / 10);
    CHECK(overlapping < rounds - rounds / 10);
}

TEST_CASE("rows may lie further apart than the driver's largest pitch") {
    const Bench bench;
    std::int32_t largest = 0;
    REQUIRE_OK(gpumem_device_get_attribute(0, CU_DEVICE_ATTRIBUTE_MAX_PITCH, &largest));
    const std::size_t pitch = static_cast<std::size_t>(largest) + 2;
    const Buffer wide = make_buffer(bench.context, pitch + 8);
    const Bytes rows = noise(16);
    Memory from(bench.context, ordinary, rows);
    auto copy = pitched(from, {0, pitch, 0}, from, {}, {8, 2, 1});
    copy.destination = start_of(wide);
    REQUIRE_OK(run(copy, bench.stream));
    Bytes found(16);
    REQUIRE_OK(gpumem_buffer_read(wide, 0, found.data(), 8));
    REQUIRE_OK(gpumem_buffer_read(wide, pitch, &found[8], 8));
    CHECK_BYTES(found, rows);
}

TEST_CASE("boxes are copied whichever of their pitches the driver refuses") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Bench bench;
        const auto set_attribute = reinterpret_cast<decltype(&gpumem_sim_set_attribute)>(
            driver_symbol("gpumem_sim_set_attribute"));
        REQUIRE(set_attribute(0, CU_DEVICE_ATTRIBUTE_MAX_PITCH, 30) == 0);
        bench.check_random_boxes(8);
    });
}

TEST_CASE("a bad pitched copy is refused, and writes nothing") {
    const Bench bench;
    Memory to = bench.memory(GPUMEM_MEMORY_DEVICE, 100);
    Memory from = bench.memory(GPUMEM_MEMORY_PINNED, 100);
    Memory host = bench.memory(ordinary, 100);
    const Buffer locked =
        borrow(bench.context, address_of(to.buffer), 100, GPUMEM_BUFFER_READ_ONLY);
    gpumem_buffer_t stale = make_buffer(bench.context, 100);
    const Layout fine{0, 10, 50};
    const Size size{8, 5, 2};
    for (gpumem_stream_t way : bench.ways()) {
        const auto changed = [&](const std::function<void(gpumem_pitched_copy_t &)> &change) {
            gpumem_pitched_copy_t copy = pitched(to, fine, from, fine, size);
            change(copy);
            return run(copy, way);
        };
        const auto laid_out = [&](Layout destination, Memory &source, Layout layout) {
            return run(pitched(to, destination, source, layout, size), way);
        };
        CHECK_ERROR(laid_out({3, 10, 50}, from, fine), too_far, "destination", "98", "100");
        CHECK_ERROR(laid_out(fine, from, {0, 10, 53}), too_far, "source", "101", "100");
        CHECK_ERROR(laid_out({SIZE_MAX, 10, 50}, from, fine), too_far, "destination");
        CHECK_ERROR(laid_out({0, 7, 50}, from, fine), refused, "row pitch", "7", "8");
        CHECK_ERROR(laid_out(fine, from, {0, 10, 47}), refused, "layer pitch", "47", "48");
        CHECK_ERROR(laid_out(fine, host, {0, SIZE_MAX / 4 + 1, 0}), too_far, "overflow");
        CHECK_ERROR(laid_out(fine, host, {0, SIZE_MAX / 5 + 1, 0}), too_far, "overflow");
        CHECK_ERROR(laid_out(fine, host, {0, 10, SIZE_MAX - 9}), too_far, "overflow");
        CHECK_ERROR(laid_out(fine, host, {SIZE_MAX - 9, 10, 50}), too_far, "overflow");
        using Copy = gpumem_pitched_copy_t;
        CHECK_ERROR(changed([](Copy &copy) { copy.flags = 1; }), refused, "flags");
        CHECK_ERROR(changed([](Copy &copy) { copy.struct_size = 0; }), refused, "struct_size");
        CHECK_ERROR(changed([](Copy &copy) { copy.source = {}; }), refused, "source", "NULL");
        CHECK_ERROR(changed([&](Copy &copy) { copy.source.host = host.host.data(); }), refused,
                    "both");
        CHECK_ERROR(changed([&](Copy &copy) { copy.destination.buffer = locked; }),
                    GPUMEM_ERROR_READ_ONLY, "read-only");
        CHECK_STATUS(changed([&](Copy &copy) { copy.source.buffer = stale; }),
                     GPUMEM_ERROR_INVALID_HANDLE);
        CHECK_ERROR(run(pitched(host, fine, host, fine, size), way), refused, "neither");
        CHECK_OK(changed([](Copy &copy) { copy.width = 0; }));
        CHECK_OK(changed([](Copy &copy) {
            copy.height = 0;
            copy.source = {};
        }));
    }
    CHECK_ERROR(run(pitched(host, fine, from, fine, size), bench.stream), refused,
                "host destination");
    CHECK_ERROR(gpumem_copy_pitched(nullptr), refused, "NULL");
    CHECK_ERROR(gpumem_copy_pitched_async(nullptr, bench.stream), refused, "NULL");
    to.check();
    host.check();
}

TEST_CASE("batches of random copies, small and large, mix all kinds of memory") {
    const Bench bench;
    for (gpumem_stream_t way : bench.ways()) {
        bench.check_random_batch(way, 40, 32 * KiB);
        bench.check_random_batch(way, 700 * KiB, 8 * MiB);
    }
}

TEST_CASE("a batch works on the legacy stream, which the driver's own batches refuse") {
    const Bench bench;
    Stream legacy;
    REQUIRE_OK(gpumem_stream_borrow(bench.context, nullptr, legacy.out()));
    bench.check_random_batch(legacy, 40, KiB);
}

TEST_CASE("a batch works with a driver that has no batches") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_HIDE=cuMemcpyBatchAsync"}, [] {
        const Bench bench;
        for (gpumem_stream_t way : bench.ways()) {
            bench.check_random_batch(way, 40, KiB);
        }
        CHECK(simulator().call_count("cuMemcpyBatchAsync") == 0);
    });
}

TEST_CASE("a batch of 100,000 scattered copies takes few driver calls") {
    const Bench bench;
    const std::size_t count = is_sanitized ? 20'000 : 100'000;
    Memory to = bench.memory(GPUMEM_MEMORY_DEVICE, 8 * count);
    Memory from = bench.memory(ordinary, 4 * count);
    Copies copies;
    for (std::size_t index = 0; index < count; ++index) {
        copies.push_back(modelled(to, index * 7919 % count * 8, from, index * 4, 4));
    }
    const auto calls = [] { return on_simulator() ? simulator().call_count(nullptr) : 0; };
    const std::uint64_t before = calls();
    REQUIRE_OK(gpumem_copy_batch_async(copies.data(), count, nullptr));
    if (on_simulator()) {
        CHECK(calls() - before < count / 100);
    }
    to.check();
}

TEST_CASE("one bad copy stops a whole batch, and is named") {
    const Bench bench;
    Memory to = bench.memory(GPUMEM_MEMORY_DEVICE, 100);
    Memory from = bench.memory(GPUMEM_MEMORY_DEVICE, 100);
    Memory host = bench.memory(ordinary, 100);
    const Buffer alias = make_slice(to.buffer, 15, 10);
    const Buffer locked =
        borrow(bench.context, address_of(to.buffer), 100, GPUMEM_BUFFER_READ_ONLY);
    gpumem_buffer_t stale = make_buffer(bench.context, 100);
    for (gpumem_stream_t way : bench.ways()) {
        const auto with = [&](gpumem_place_t destination, gpumem_place_t source, std::size_t size) {
            return run({{to.at(10), from.at(0), 10},
                        {to.at(30), from.at(2), 2},
                        {destination, source, size}},
                       way);
        };
        CHECK_ERROR(with(to.at(95), host.at(0), 6), too_far, "copy 2", "destination", "95", "100");
        CHECK_ERROR(with(to.at(50), from.at(101), 0), too_far, "copy 2", "source", "101");
        CHECK_ERROR(with(to.at(50), host.at(SIZE_MAX), 1), too_far, "copy 2", "overflow");
        CHECK_ERROR(with(to.at(50), {}, 1), refused, "copy 2", "NULL");
        CHECK_ERROR(with(host.at(0), host.at(9), 1), refused, "copy 2", "neither");
        CHECK_ERROR(with(start_of(locked), from.at(0), 1), GPUMEM_ERROR_READ_ONLY, "copy 2");
        CHECK_ERROR(with(to.at(50), start_of(stale), 1), GPUMEM_ERROR_INVALID_HANDLE, "copy 2");
        CHECK_ERROR(with(to.at(0), host.at(0), 11), refused, "overlaps", "copy 0", "copy 2");
        CHECK_ERROR(with(start_of(alias), host.at(0), 1), refused, "overlaps", "copy 0", "copy 2");
        CHECK_ERROR(with(to.at(50), to.at(31), 1), refused, "destination of copy 1",
                    "source of copy 2");
        CHECK_ERROR(with(from.at(9), host.at(0), 1), refused, "destination of copy 2",
                    "source of copy 0");
        CHECK_ERROR(with(to.at(50), to.at(54), 5), refused, "destination of copy 2",
                    "source of copy 2");
        CHECK_OK(run(Copies{}, way));
        CHECK_OK(run(Copies{{to.at(100), {}, 0}}, way));
    }
    CHECK_ERROR(run(Copies{{host.at(0), from.at(0), 1}}, bench.stream), refused, "copy 0",
                "host destination");
    const gpumem_copy_t one{to.at(0), from.at(0), 1};
    CHECK_ERROR(gpumem_copy_batch(&one, SIZE_MAX), refused, "count");
    CHECK_ERROR(gpumem_copy_batch(nullptr, 1), refused, "NULL");
    gpumem_stream_t stale_stream = make_stream(bench.context);
    CHECK_STATUS(gpumem_copy_batch_async(nullptr, 0, stale_stream), GPUMEM_ERROR_INVALID_HANDLE);
    to.check();
    from.check();
    host.check();
}

TEST_CASE("pitched and batched copies come after earlier work, and before later work") {
    const Bench bench;
    for (const bool as_batch : {false, true}) {
        CAPTURE(as_batch);
        bench.for_each_route([&](std::uint32_t to, std::uint32_t from, gpumem_stream_t way) {
            Words host(4, from == ordinary ? 2 : 3);
            const gpumem_place_t in_host{nullptr, host.data(), 0};
            const Buffer source = from == ordinary ? Buffer() : bench.filled(0, from, 16);
            const Buffer destination = to == ordinary ? Buffer() : bench.filled(0, to, 16);
            bench.slow_down(bench.other);
            if (from != ordinary) {
                bench.set_words(bench.other, source, 2);
            }
            if (to != ordinary) {
                bench.set_words(bench.other, destination, 3);
            }
            REQUIRE_OK(copy_two_words(as_batch, to == ordinary ? in_host : start_of(destination),
                                      from == ordinary ? in_host : start_of(source), way));
            if (from != ordinary) {
                REQUIRE_OK(gpumem_buffer_write(source, 0, Words(4, 9).data(), 16));
            }
            CHECK((to == ordinary ? host : words_of(destination)) == Words{2, 3, 2, 3});
        });
    }
}

TEST_CASE("asynchronous pitched and batched copies do not wait for their stream") {
    const Bench bench;
    for (const bool as_batch : {false, true}) {
        for (const std::uint32_t kind : {GPUMEM_MEMORY_DEVICE, GPUMEM_MEMORY_PINNED}) {
            CAPTURE(as_batch, kind);
            Words host(4, 1);
            const Buffer first = bench.filled(0, kind, 16);
            const Buffer second = bench.filled(0, GPUMEM_MEMORY_PINNED, 16);
            const auto queue_both = [&] {
                REQUIRE_OK(copy_two_words(as_batch, start_of(first), {nullptr, host.data(), 0},
                                          bench.stream));
                REQUIRE_OK(
                    copy_two_words(as_batch, start_of(second), start_of(first), bench.stream));
            };
            queue_both(); // A GPU's first use of a route can load code, which waits for the device.
            host.assign(4, 2);
            Gate gate(bench, bench.stream);
            queue_both();
            host.assign(4, 9);
            CHECK(gate.held());
            gate.open();
            CHECK(words_of(second) == Words{2, 0, 2, 0});
        }
    }
}

TEST_CASE("a batch leaves the bytes between its copies free for other work") {
    const Bench bench;
    const Buffer source = bench.filled(1, GPUMEM_MEMORY_DEVICE, 16);
    const Buffer destination = bench.filled(0, GPUMEM_MEMORY_DEVICE, 16);
    const Buffer between = make_slice(destination, 4, 4);
    REQUIRE_OK(copy_two_words(true, start_of(destination), start_of(source), nullptr));
    Gate gate(bench, bench.stream);
    REQUIRE_OK(copy_two_words(true, start_of(destination), start_of(source), bench.stream));
    CHECK_OK(gpumem_buffer_wait(between, 0));
    CHECK_STATUS(gpumem_buffer_wait(destination, 0), GPUMEM_ERROR_TIMEOUT);
}

TEST_CASE("a graph replays pitched and batched copies, with the host bytes that it captured") {
    const Bench bench;
    for (const bool as_batch : {false, true}) {
        CAPTURE(as_batch);
        bench.for_each_route([&](std::uint32_t to, std::uint32_t from, gpumem_stream_t way) {
            if (way == nullptr) {
                return;
            }
            Words host(4, 1);
            const Buffer source = from == ordinary ? Buffer() : bench.filled(0, from, 16);
            const Buffer destination = bench.filled(0, to, 16);
            const gpumem_place_t origin{source, from == ordinary ? host.data() : nullptr, 0};
            const Graph graph = capture(way, [&] {
                REQUIRE_OK(copy_two_words(as_batch, start_of(destination), origin, way));
            });
            CHECK(runs(destination) == Words{0});
            host.assign(4, 9);
            bench.check_random_batch(bench.other, 16, 64); // would reuse freed scratch memory
            for (const std::uint32_t round : {2U, 3U}) {
                if (from != ordinary) {
                    bench.set_words(bench.other, source, round);
                }
                bench.set_words(bench.other, destination, 7);
                REQUIRE_OK(gpumem_graph_launch(graph, way));
                const std::uint32_t copied = from == ordinary ? 1 : round;
                CHECK(words_of(destination) == Words{copied, 7, copied, 7});
            }
        });
    }
}

TEST_CASE("pitched and batched copies need one device that can use all their buffers") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_DEVICES=2"}, [] {
        for (const bool as_batch : {false, true}) {
            const Workspace zero(0, 0);
            const Workspace one(0, 1);
            const Stream on_zero = make_stream(zero.context);
            const Stream on_one = make_stream(one.context);
            const Buffer first = zero.filled(0, GPUMEM_MEMORY_DEVICE, 16);
            const Buffer second = one.filled(1, GPUMEM_MEMORY_DEVICE, 16);
            const auto to_first = [&](gpumem_stream_t way) {
                return copy_two_words(as_batch, start_of(first), start_of(second), way);
            };
            CHECK_ERROR(to_first(nullptr), refused, "device 0", "device 1");
            CHECK_ERROR(to_first(on_one), refused, "device 0", "device 1");
            REQUIRE_OK(gpumem_context_enable_peer(zero.context, 1));
            CHECK_ERROR(to_first(on_zero), refused, "device 0", "device 1");
            CHECK(runs(first) == Words{0});

            REQUIRE_OK(to_first(nullptr));
            CHECK(words_of(first) == Words{1, 0, 1, 0});
            Words host(4, 2);
            REQUIRE_OK(
                copy_two_words(as_batch, start_of(first), {nullptr, host.data(), 0}, on_one));
            CHECK(words_of(first) == Words{2, 0, 2, 0});
        }
    });
}

TEST_CASE("a fault in the middle of a pitched or batched copy is reported, and leaks nothing") {
    NEEDS_SIMULATOR();
    for (const bool as_batch : {false, true}) {
        for (const bool up : {false, true}) {
            isolated([&] {
                {
                    const Bench bench;
                    Memory device = bench.memory(GPUMEM_MEMORY_DEVICE, 8 * MiB);
                    Memory host = bench.memory(ordinary, 8 * MiB);
                    Memory &to = up ? device : host;
                    Memory &from = up ? host : device;
                    Copies rows;
                    for (std::size_t offset = 0; offset < 8 * MiB; offset += 4096) {
                        rows.push_back({to.at(offset), from.at(offset), 4000});
                    }
                    const Layout image{0, 4096, 0};
                    REQUIRE(
                        simulator().fail_call(as_batch ? "cuMemcpyBatchAsync" : "cuMemcpy3DAsync",
                                              2, CUDA_ERROR_ILLEGAL_ADDRESS, 0) == 0);
                    CHECK_STATUS(as_batch ? run(rows)
                                          : run(pitched(to, image, from, image, {4000, 2048, 1})),
                                 GPUMEM_ERROR_DEVICE_FAULT);
                }
                CHECK(simulator().live_resources() == "");
            });
        }
    }
}

} // namespace bulk_copies
