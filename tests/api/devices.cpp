// Several devices, with and without peer access. These need the simulator.
#include "support/catch.h"
#include "support/handle_types.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"

using namespace gpumem::testing;

namespace {

void cut_peer_path() {
    const auto set_peer_path = reinterpret_cast<decltype(&gpumem_sim_set_peer_path)>(
        driver_symbol("gpumem_sim_set_peer_path"));
    REQUIRE(set_peer_path(0, 1, 0) == 0);
}

struct Machine {
    // Lets device 1 use device 0's buffers.
    void share() const { REQUIRE_OK(gpumem_context_enable_peer(zero.context, 1)); }

    Workspace zero{0, 0};
    Workspace one{0, 1};
    Stream on_zero = make_stream(zero.context);
    Stream on_one = make_stream(one.context);
};

// Runs `body` with three devices, for pages and for slabs, and checks that it leaks nothing.
void on_both_pools(const std::function<void()> &body) {
    for (const char *pool : {"GPUMEM_POOL=pages", "GPUMEM_POOL=slabs"}) {
        CAPTURE(pool);
        isolated({"GPUMEM_SIM_DEVICES=3", pool}, [&] {
            body();
            CHECK(simulator().live_resources() == "");
            CHECK(take_deferred_errors().empty());
        });
    }
}

// Runs `body` with no peer access, with it one way, and with no path for it.
void in_every_topology(const std::function<void(const Machine &)> &body) {
    on_both_pools([&] {
        for (const std::string topology : {"no access", "access", "no path"}) {
            CAPTURE(topology);
            if (topology == "no path") {
                cut_peer_path();
            }
            const Machine machine;
            if (topology == "access") {
                machine.share();
            }
            body(machine);
        }
    });
}

// The simulator checks a fill's access to every page, which it cannot do for a kernel.
void check_usable_on(gpumem_stream_t stream, gpumem_buffer_t buffer) {
    const std::size_t size = info_of(buffer).size;
    const std::uint32_t zero = 0;
    const std::uint32_t seven = 7;
    REQUIRE_OK(gpumem_buffer_fill_async(buffer, 0, size, &zero, 4, stream));
    REQUIRE_OK(gpumem_buffer_write_async(buffer, size - 4, &seven, 4, stream));
    CHECK(runs(make_slice(buffer, size - 8, 8)) == Words{0, 7});
}

void wait_for(gpumem_stream_t stream) {
    REQUIRE_OK(gpumem_stream_wait(stream, GPUMEM_WAIT_FOREVER));
}

} // namespace

TEST_CASE("device memory is copied between devices both ways, on a stream of either") {
    NEEDS_SIMULATOR();
    in_every_topology([](const Machine &machine) {
        constexpr std::size_t size = 5000;
        const std::array buffers{make_buffer(machine.zero.context, size),
                                 make_buffer(machine.one.context, size)};
        unsigned seed = 0;
        for (const std::size_t from : {0, 1}) {
            const Buffer &source = buffers.at(from);
            const Buffer &destination = buffers.at(1 - from);
            const auto check_copy = [&](const std::function<gpumem_status_t()> &copy) {
                const Bytes contents = noise(size, ++seed);
                CAPTURE(from, seed);
                REQUIRE_OK(gpumem_buffer_write(source, 0, contents.data(), size));
                REQUIRE_OK(copy());
                CHECK_BYTES(bytes_of(destination), contents);
            };
            check_copy([&] { return gpumem_buffer_copy(destination, source); });
            for (gpumem_stream_t stream :
                 std::array<gpumem_stream_t, 3>{machine.on_zero, machine.on_one, {}}) {
                check_copy([&] { return gpumem_buffer_copy_async(destination, source, stream); });
            }
        }
        const Buffer part = machine.one.filled(1);
        REQUIRE_OK(gpumem_buffer_copy_range(part, 40, machine.zero.filled(2), 400, 8));
        CHECK(runs(part) == Words{1, 2, 1});
    });
}

TEST_CASE("a copy between devices is ordered with the work on both") {
    NEEDS_SIMULATOR();
    in_every_topology([](const Machine &machine) {
        const std::array copiers{make_stream(machine.zero.context),
                                 make_stream(machine.one.context)};
        for (const Stream &copier : copiers) {
            const Buffer source = machine.zero.filled(0);
            const Buffer destination = machine.one.filled(1);
            const Buffer before = machine.one.filled(0);
            const Buffer after = machine.one.filled(0);
            machine.zero.set_words(machine.on_zero, source, 2);
            machine.one.copy_words(machine.on_one, before, destination);
            REQUIRE_OK(gpumem_buffer_copy_async(destination, source, copier));
            machine.zero.set_words(machine.on_zero, source, 3);
            machine.one.copy_words(machine.on_one, after, destination);
            wait_for(&copier == copiers.data() ? machine.on_zero : machine.on_one);
            CHECK(runs(before) == Words{1});
            CHECK(runs(after) == Words{2});
        }
    });
}

TEST_CASE("freed memory is reused or trimmed only after another device's copy of it") {
    NEEDS_SIMULATOR();
    in_every_topology([](const Machine &machine) {
        for (const bool trims : {false, true}) {
            Buffer source = machine.zero.filled(1);
            const Buffer destination = machine.one.filled(0);
            REQUIRE_OK(gpumem_buffer_copy_async(destination, source, machine.on_one));
            CHECK_OK(gpumem_buffer_free_async(source.release()));
            if (trims) {
                CHECK_OK(gpumem_context_trim(machine.zero.context, 0));
            }
            CHECK(runs(machine.zero.filled(2)) == Words{2});
            CHECK(runs(destination) == Words{1});
        }
    });
}

TEST_CASE("a peer can use buffers of every kind, from before and after it was let in") {
    NEEDS_SIMULATOR();
    on_both_pools([] {
        const Machine machine;
        std::vector<Buffer> buffers;
        for (const std::size_t size : {4 * KiB, 40 * MiB}) {
            for (const std::uint32_t kind : memory_kinds) {
                buffers.push_back(make_buffer(machine.zero.context, size, kind));
            }
        }
        machine.share();
        machine.share();
        for (const std::uint32_t kind : memory_kinds) {
            buffers.push_back(make_buffer(machine.zero.context, 100 * MiB, kind, machine.on_zero));
        }
        for (const Buffer &buffer : buffers) {
            CAPTURE(info_of(buffer).kind, info_of(buffer).size);
            check_usable_on(machine.on_one, buffer);
        }
    });
}

TEST_CASE("a peer's access follows pages that are moved or resized") {
    NEEDS_SIMULATOR();
    on_both_pools([] {
        const Machine machine;
        machine.share();
        gpumem_context_t context = machine.zero.context;
        Buffer hole = make_buffer(context, 64 * MiB);
        const Buffer moving = make_buffer(context, 32 * MiB);
        CHECK_OK(hole.free());
        const Buffer larger = make_buffer(context, 96 * MiB);
        check_usable_on(machine.on_one, larger);
        REQUIRE_OK(gpumem_buffer_resize(moving, 128 * MiB, nullptr));
        check_usable_on(machine.on_one, moving);
    });
}

TEST_CASE("a buffer that grows in place is open to a peer that was let in meanwhile") {
    NEEDS_SIMULATOR();
    on_both_pools([] {
        const Machine machine;
        auto options = sized<gpumem_buffer_options_t>();
        options.max_size = GiB;
        Buffer buffer;
        REQUIRE_OK(gpumem_buffer_alloc(machine.zero.context, MiB, &options, buffer.out()));
        machine.share();
        REQUIRE_OK(gpumem_buffer_resize(buffer, 64 * MiB, nullptr));
        check_usable_on(machine.on_one, buffer);
    });
}

TEST_CASE("kernels and replays on two devices are ordered on a shared buffer") {
    NEEDS_SIMULATOR();
    on_both_pools([] {
        const Machine machine;
        machine.share();
        const Buffer buffer = machine.zero.filled(0);
        const Buffer seen = machine.one.filled(0);
        const Graph graph =
            capture(machine.on_one, [&] { machine.one.increment_words(machine.on_one, buffer); });
        for (std::uint32_t round = 1; round <= 3; ++round) {
            machine.zero.set_words(machine.on_zero, buffer, 10 * round);
            REQUIRE_OK(gpumem_graph_launch(graph, machine.on_one));
            machine.one.copy_words(machine.on_one, seen, buffer);
            machine.zero.increment_words(machine.on_zero, buffer);
        }
        wait_for(machine.on_zero);
        CHECK(runs(seen) == Words{31});
        CHECK(runs(buffer) == Words{32});
        CHECK_ERROR(gpumem_graph_launch(graph, machine.on_zero), GPUMEM_ERROR_INVALID_ARGUMENT,
                    "device");
    });
}

TEST_CASE("a copy between devices in a capture is replayed, or refused with the capture intact") {
    NEEDS_SIMULATOR();
    in_every_topology([](const Machine &machine) {
        const Buffer source = machine.zero.filled(5);
        const Buffer destination = machine.one.filled(0);
        const bool has_access =
            launch(machine.one.kernel("nothing"), machine.on_one, {indirect(source)}) == 0;
        const Graph graph = capture(machine.on_one, [&] {
            CHECK_STATUS(gpumem_buffer_copy_async(destination, source, machine.on_one),
                         has_access ? GPUMEM_SUCCESS : GPUMEM_ERROR_INVALID_STATE);
            machine.one.increment_words(machine.on_one, destination);
        });
        REQUIRE_OK(gpumem_graph_launch(graph, nullptr));
        CHECK(runs(destination) == Words{has_access ? 6U : 1U});
    });
}

TEST_CASE("access goes one way, to one device, and for one context") {
    NEEDS_SIMULATOR();
    on_both_pools([] {
        const Machine machine;
        machine.share();
        const Context sibling = make_context(0, 0);
        const Context two = make_context(0, 2);
        const Stream on_two = make_stream(two);
        const auto check_refused = [](gpumem_buffer_t buffer, gpumem_stream_t stream) {
            CHECK_ERROR(gpumem_buffer_fill_async(buffer, 0, 1, "a", 1, stream),
                        GPUMEM_ERROR_INVALID_ARGUMENT, "device");
        };
        check_refused(machine.one.filled(0), machine.on_zero);
        check_refused(machine.zero.filled(0), on_two);
        check_refused(make_buffer(sibling, KiB), machine.on_one);
        CHECK_ERROR(gpumem_buffer_copy_async(machine.one.filled(0), machine.zero.filled(0), on_two),
                    GPUMEM_ERROR_INVALID_ARGUMENT, "device");

        // The driver says that access is already there, which is no error here.
        REQUIRE_OK(gpumem_context_enable_peer(sibling, 1));
        check_usable_on(machine.on_one, make_buffer(sibling, KiB));
    });
}

TEST_CASE("a peer must exist and have a path, and a refusal changes nothing") {
    NEEDS_SIMULATOR();
    on_both_pools([] {
        cut_peer_path();
        const Workspace work;
        const Buffer buffer = work.filled(1);
        CHECK_ERROR(gpumem_context_enable_peer(work.context, 1), GPUMEM_ERROR_UNSUPPORTED, "peer");
        CHECK_ERROR(gpumem_context_enable_peer(work.context, 3), GPUMEM_ERROR_NO_DEVICE, "3");
        CHECK_ERROR(gpumem_context_enable_peer(work.context, -1), GPUMEM_ERROR_NO_DEVICE, "-1");
        CHECK(simulator().counts(1).contexts == 0);
        check_usable_on(nullptr, make_buffer(work.context, 64 * MiB));
    });
}

TEST_CASE("a context holds its peer, whose own contexts can come and go with work pending") {
    NEEDS_SIMULATOR();
    on_both_pools([] {
        const Workspace zero;
        const Buffer buffer = zero.filled(0);
        REQUIRE_OK(gpumem_context_enable_peer(zero.context, 1));
        CHECK(simulator().counts(1).contexts == 1);
        for (std::uint32_t round = 1; round <= 2; ++round) {
            Context one = make_context(0, 1);
            Stream stream = make_stream(one);
            REQUIRE_OK(gpumem_buffer_fill_async(buffer, 0, 4, &round, 4, stream));
            CHECK_OK(stream.free());
            CHECK_OK(one.free());
            CHECK(runs(buffer) == Words{round, 0});
        }
        CHECK(simulator().counts(1).contexts_made == 1);
    });
}

TEST_CASE("two contexts that are each other's peers are both released") {
    NEEDS_SIMULATOR();
    on_both_pools([] {
        const Machine machine;
        machine.share();
        REQUIRE_OK(gpumem_context_enable_peer(machine.one.context, 0));
        check_usable_on(machine.on_one, machine.zero.filled(0));
        check_usable_on(machine.on_zero, machine.one.filled(0));
    });
}

TEST_CASE("a peer's fault is reported by the free of the buffer that it faulted on") {
    NEEDS_SIMULATOR();
    on_both_pools([] {
        const Machine machine;
        machine.share();
        Buffer buffer = machine.zero.filled(1);
        machine.one.fault(machine.on_one, buffer);
        CHECK_ERROR(buffer.free(), GPUMEM_ERROR_DEVICE_FAULT, "illegal");
        CHECK_STATUS(gpumem_context_status(machine.one.context), GPUMEM_ERROR_DEVICE_FAULT);

        // The next buffer gets the same memory, and must not inherit the fault with it.
        CHECK_OK(gpumem_context_status(machine.zero.context));
        CHECK(runs(machine.zero.filled(2)) == Words{2});
    });
}

TEST_CASE("a peer's fault does not hide the healthy work that came before it") {
    NEEDS_SIMULATOR();
    on_both_pools([] {
        const Machine machine;
        machine.share();
        const Stream earlier = make_stream(machine.zero.context);
        Buffer buffer = machine.zero.filled(1);
        machine.zero.set_words(earlier, buffer, 0xBAD);
        machine.one.set_words(machine.on_one, buffer, 1);
        REQUIRE(simulator().inject_fault(1, 0) == 0);
        CHECK_STATUS(buffer.free(), GPUMEM_ERROR_DEVICE_FAULT);

        const Buffer next_user = machine.zero.filled(2);
        CHECK_OK(gpumem_stream_wait(earlier, GPUMEM_WAIT_FOREVER));
        CHECK(runs(next_user) == Words{2});
    });
}
