// Copies in which pinned or managed memory meets the memory of another device's context.
#include "api/copy_model.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"

namespace gpumem::testing::bulk_copies::two_devices {

struct Pair {
    std::array<Workspace, 2> work{Workspace(0, 0), Workspace(0, 1)};
    std::array<Stream, 2> streams{make_stream(work[0].context), make_stream(work[1].context)};

    // Null stands for a blocking copy.
    std::array<gpumem_stream_t, 3> ways() const { return {nullptr, streams[0], streams[1]}; }
};

void with_no_peer_path(const std::function<void(const Pair &)> &body) {
    for (const char *pool : {"GPUMEM_POOL=pages", "GPUMEM_POOL=slabs"}) {
        CAPTURE(pool);
        isolated({"GPUMEM_SIM_DEVICES=3", pool}, [&] {
            const auto set_peer_path = reinterpret_cast<decltype(&gpumem_sim_set_peer_path)>(
                driver_symbol("gpumem_sim_set_peer_path"));
            REQUIRE(set_peer_path(0, 1, 0) == 0);
            body(Pair());
            CHECK(take_deferred_errors().empty());
        });
    }
}

void for_each_pair_of_kinds(const std::function<void(std::uint32_t, std::uint32_t)> &body) {
    for (const std::uint32_t to : memory_kinds) {
        for (const std::uint32_t from : memory_kinds) {
            CAPTURE(to, from);
            if (to != GPUMEM_MEMORY_DEVICE || from != GPUMEM_MEMORY_DEVICE) {
                body(to, from);
            }
        }
    }
}

gpumem_status_t copy_by(gpumem_stream_t way, gpumem_buffer_t to, gpumem_buffer_t from) {
    return way != nullptr ? gpumem_buffer_copy_async(to, from, way) : gpumem_buffer_copy(to, from);
}

TEST_CASE("pinned and managed memory are copied to and from any memory of another device") {
    NEEDS_SIMULATOR();
    with_no_peer_path([](const Pair &pair) {
        constexpr std::size_t size = MiB + 5; // more than one piece of a detour
        const Bytes contents = noise(size);
        for_each_pair_of_kinds([&](std::uint32_t to, std::uint32_t from) {
            const Buffer source = make_buffer(pair.work[0].context, contents, from);
            for (gpumem_stream_t way : pair.ways()) {
                const Buffer destination = make_buffer(pair.work[1].context, Bytes(size), to);
                REQUIRE_OK(copy_by(way, destination, source));
                CHECK_BYTES(bytes_of(destination), contents);
            }
            const Buffer destination = make_buffer(pair.work[1].context, Bytes(size), to);
            REQUIRE_OK(gpumem_buffer_copy_async(destination, source, nullptr));
            CHECK_BYTES(bytes_of(destination), contents);
        });
    });
}

TEST_CASE("such copies, pitched and batched too, are ordered with the work on both devices") {
    NEEDS_SIMULATOR();
    with_no_peer_path([](const Pair &pair) {
        const Stream writer = make_stream(pair.work[1].context);
        const Stream reader = make_stream(pair.work[0].context);
        for_each_pair_of_kinds([&](std::uint32_t to, std::uint32_t from) {
            for (const std::string form : {"whole", "pitched", "batch"}) {
                for (gpumem_stream_t way : pair.ways()) {
                    CAPTURE(form, way);
                    const Buffer source = pair.work[1].filled(0, from, 16);
                    const Buffer destination = pair.work[0].filled(0, to, 16);
                    const Buffer after = pair.work[0].filled(0, GPUMEM_MEMORY_DEVICE, 16);
                    pair.work[1].set_words(writer, source, 2);
                    pair.work[0].set_words(reader, destination, 1);
                    REQUIRE_OK(form == "whole"
                                   ? copy_by(way, destination, source)
                                   : copy_two_words(form == "batch", start_of(destination),
                                                    start_of(source), way));
                    pair.work[1].set_words(writer, source, 3);
                    pair.work[0].copy_words(reader, after, destination);
                    REQUIRE_OK(gpumem_stream_wait(writer, GPUMEM_WAIT_FOREVER));
                    CHECK(words_of(after) == (form == "whole" ? Words(4, 2) : Words{2, 1, 2, 1}));
                }
            }
        });
    });
}

TEST_CASE("registered and borrowed host memory is copied to another device") {
    NEEDS_SIMULATOR();
    with_no_peer_path([](const Pair &pair) {
        Words words(4, 7);
        Buffer registered;
        REQUIRE_OK(gpumem_buffer_register(pair.work[0].context, words.data(), 16, nullptr, nullptr,
                                          nullptr, registered.out()));
        const Buffer owner = pair.work[0].filled(7, GPUMEM_MEMORY_PINNED, 16);
        const Buffer borrowed = borrow(pair.work[0].context, address_of(owner), 16);
        for (gpumem_buffer_t source : std::array<gpumem_buffer_t, 2>{registered, borrowed}) {
            for (gpumem_stream_t way : pair.ways()) {
                const Buffer destination = pair.work[1].filled(0, GPUMEM_MEMORY_DEVICE, 16);
                REQUIRE_OK(copy_by(way, destination, source));
                CHECK(words_of(destination) == words);
            }
        }
        REQUIRE_OK(gpumem_buffer_free(registered.release()));
    });
}

TEST_CASE("one batch sends pinned memory to two devices") {
    NEEDS_SIMULATOR();
    with_no_peer_path([](const Pair &pair) {
        const Buffer source = pair.work[0].filled(5, GPUMEM_MEMORY_PINNED, 16);
        for (gpumem_stream_t way : std::array<gpumem_stream_t, 2>{nullptr, pair.streams[0]}) {
            const Buffer near = pair.work[0].filled(0, GPUMEM_MEMORY_DEVICE, 16);
            const Buffer far = pair.work[1].filled(0, GPUMEM_MEMORY_DEVICE, 16);
            REQUIRE_OK(
                run({{start_of(far), start_of(source), 8}, {start_of(near), start_of(source), 4}},
                    way));
            CHECK(words_of(far) == Words{5, 5, 0, 0});
            CHECK(words_of(near) == Words{5, 0, 0, 0});
        }
    });
}

TEST_CASE("such a copy is refused on a third device's stream, and a batch then writes nothing") {
    NEEDS_SIMULATOR();
    with_no_peer_path([](const Pair &pair) {
        const Workspace third(0, 2);
        const Buffer source = pair.work[0].filled(5, GPUMEM_MEMORY_PINNED, 16);
        const Buffer near = pair.work[0].filled(0, GPUMEM_MEMORY_DEVICE, 16);
        const Buffer far = pair.work[1].filled(0, GPUMEM_MEMORY_DEVICE, 16);
        CHECK_ERROR(copy_by(make_stream(third.context), far, source), GPUMEM_ERROR_INVALID_ARGUMENT,
                    "device 2");
        CHECK_ERROR(
            run({{start_of(far), start_of(source), 4}, {start_of(near), start_of(source), 4}},
                pair.streams[1]),
            GPUMEM_ERROR_INVALID_ARGUMENT, "device 1");
        CHECK(runs(far) == Words{0});
    });
}

} // namespace gpumem::testing::bulk_copies::two_devices
