// GPUMEM_DEBUG finds a program's memory errors, and says nothing of a correct one.
#include "support/catch.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/simulator.h"
#include "support/workspace.h"

namespace gpumem::testing::debug_mode {

const Environment debugging{"GPUMEM_DEBUG=1"};
constexpr gpumem_status_t out_of_bounds = GPUMEM_ERROR_OUT_OF_BOUNDS_WRITE;

// Writes the first and the last 64 of `size` bytes, on the default stream.
void scribble(const Workspace &workspace, gpumem_argument_t bytes, std::uint64_t size) {
    const gpumem_status_t status = launch(workspace.kernel("write_marks"), nullptr,
                                          {bytes, value(size), value(GiB), value(1U)});
    REQUIRE_OK(status == GPUMEM_ERROR_DEVICE_FAULT ? GPUMEM_SUCCESS : status);
}

void write_byte(const Workspace &workspace, void *base, std::ptrdiff_t offset) {
    scribble(workspace, value(static_cast<char *>(base) + offset), 1);
}

gpumem_status_t finish(const Workspace &workspace) {
    return gpumem_context_wait(workspace.context, GPUMEM_WAIT_FOREVER);
}

std::string only_deferred_error(const Workspace &workspace) {
    REQUIRE_OK(finish(workspace));
    const std::vector<DeferredError> errors = take_deferred_errors();
    REQUIRE(errors.size() == 1);
    CHECK(errors[0].status == out_of_bounds);
    return errors[0].message;
}

void check_margins(const Workspace &workspace, std::uint32_t kind, std::size_t size) {
    CAPTURE(kind, size);
    const auto fresh = [&] { return make_labelled(workspace.context, size, "pixels", kind); };
    const std::string past_the_end =
        "1 byte was written outside it, the first at offset " + std::to_string(size) + ".";
    Buffer buffer = fresh();
    scribble(workspace, writes(buffer), size);
    CHECK_OK(buffer.free());

    buffer = fresh();
    scribble(workspace, writes(buffer), size + 1);
    CHECK_ERROR(buffer.free(), out_of_bounds, "overrun", "\"pixels\"", past_the_end, "api_tests+");

    buffer = fresh();
    write_byte(workspace, address_of(buffer), -1);
    REQUIRE_OK(finish(workspace));
    CHECK_ERROR(buffer.free(), out_of_bounds, "underrun", "\"pixels\"", "at offset -1.");

    buffer = fresh();
    scribble(workspace, writes(buffer), size + 1);
    REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
    CHECK(mentions(only_deferred_error(workspace), "overrun of the buffer \"pixels\""));
}

Outcome watch(const char *scenario, const Environment &environment = debugging) {
    return run_program({beside_executable("watched"), scenario, module_path()}, environment);
}

TEST_CASE("a free reports a write one byte before or after any kind of buffer") {
    isolated(debugging, [] {
        const Workspace workspace;
        for (const std::uint32_t kind : memory_kinds) {
            check_margins(workspace, kind, 1);
            check_margins(workspace, kind, 1001);
        }
        check_margins(workspace, GPUMEM_MEMORY_DEVICE, 2 * MiB - 1);
        check_margins(workspace, GPUMEM_MEMORY_MANAGED, 1024);

        gpumem_stream_t stream = nullptr;
        REQUIRE_OK(gpumem_context_get_default_stream(workspace.context, &stream));
        for (const std::ptrdiff_t offset : {-1, 1001}) {
            Pointer pointer = make_pointer(workspace.context, 1001, raw_stream_of(stream));
            write_byte(workspace, pointer, offset);
            REQUIRE_OK(pointer.free());
            CHECK(mentions(only_deferred_error(workspace), "at offset " + std::to_string(offset)));
        }
        gpumem_stream_free(stream);
    });
}

TEST_CASE("margins stand in for guard pages on slabs") {
    isolated({"GPUMEM_DEBUG=1", "GPUMEM_POOL=slabs"}, [] {
        const Workspace workspace;
        for (const std::uint32_t kind : memory_kinds) {
            check_margins(workspace, kind, 1024);
        }
    });
}

TEST_CASE("near a limit guard pages give way to margins, and at the limit margins to nothing") {
    isolated(debugging, [] {
        const Workspace workspace(16 * MiB);
        std::vector<Buffer> buffers;
        buffers.reserve(100);
        for (int count = 0; count < 100; ++count) {
            buffers.push_back(make_buffer(workspace.context, 1024));
        }
        check_margins(workspace, GPUMEM_MEMORY_DEVICE, 1024);
        buffers.clear();
        for (int round = 0; round < 3; ++round) {
            Buffer everything = make_buffer(workspace.context, 16 * MiB);
            scribble(workspace, writes(everything), 16 * MiB);
            REQUIRE_OK(gpumem_buffer_free_async(everything.release()));
        }
        CHECK_STATUS(try_to_allocate(workspace.context, 16 * MiB + 1),
                     GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    });
}

TEST_CASE("a pressure callback's asynchronous free makes room, though its check comes later") {
    isolated(debugging, [] {
        const Workspace workspace(64 * MiB);
        Buffer cache = make_buffer(workspace.context, 40 * MiB);
        const auto drop = [](void *held, std::uint32_t, std::uint64_t) {
            gpumem_buffer_free_async(static_cast<Buffer *>(held)->release());
        };
        scribble(workspace, writes(cache), 40 * MiB);
        REQUIRE_OK(gpumem_context_set_pressure_callback(workspace.context, drop, &cache));
        CHECK_OK(try_to_allocate(workspace.context, 40 * MiB));
        REQUIRE_OK(gpumem_context_set_pressure_callback(workspace.context, nullptr, nullptr));
    });
}

TEST_CASE("a write one byte past a multiple of 256 bytes faults at once") {
    NEEDS_PAGES();
    isolated(debugging, [] {
        const Workspace workspace(64 * MiB);
        make_buffer(workspace.context, 48 * MiB).free(); // What stays cached is no obstacle.
        const Buffer buffer = make_labelled(workspace.context, 1024, "pixels");
        scribble(workspace, writes(buffer), 1025);
        CHECK_ERROR(finish(workspace), GPUMEM_ERROR_DEVICE_FAULT, "write_marks", "on \"pixels\"");
    });
    isolated(debugging, [] {
        const Workspace workspace;
        const Buffer buffer =
            make_labelled(workspace.context, 1024, "pixels", GPUMEM_MEMORY_PINNED);
        write_byte(workspace, address_of(buffer), 1024);
        const gpumem_status_t status = finish(workspace);
        SKIP_UNLESS(stats_of(workspace.context, GPUMEM_MEMORY_PINNED).flags == 0,
                    "needs mapped pages of pinned memory");
        CHECK_ERROR(status, GPUMEM_ERROR_DEVICE_FAULT,
                    "argument 0 points into the buffer \"pixels\"");
    });
}

TEST_CASE("a use after free names the buffer, by a stale handle or by its address") {
    isolated(debugging, [] {
        const Workspace workspace;
        Buffer buffer = make_labelled(workspace.context, 1000, "old rows");
        gpumem_buffer_t stale = buffer;
        void *address = address_of(buffer);
        REQUIRE_OK(buffer.free());
        const Buffer successor = make_labelled(workspace.context, 1000, "new rows");
        CHECK_ERROR(gpumem_buffer_write(stale, 0, "x", 1), GPUMEM_ERROR_INVALID_HANDLE,
                    "\"old rows\" was already freed");

        Buffer resized = make_labelled(workspace.context, 1000, "resized rows");
        REQUIRE_OK(gpumem_buffer_resize(resized, 2000, nullptr));
        stale = resized;
        REQUIRE_OK(resized.free());
        CHECK_ERROR(gpumem_buffer_free(stale), GPUMEM_ERROR_INVALID_HANDLE,
                    "\"resized rows\" was already freed");

        NEEDS_PAGES();
        write_byte(workspace, address, 8);
        CHECK_ERROR(finish(workspace), GPUMEM_ERROR_DEVICE_FAULT,
                    "argument 0 points into the freed buffer \"old rows\"");
    });
}

TEST_CASE("new buffers are poisoned unless zeroed, and are counted at the size asked for") {
    isolated(debugging, [] {
        const Context context = make_context();
        for (const std::uint32_t kind : memory_kinds) {
            auto options = sized<gpumem_buffer_options_t>();
            options.kind = kind;
            options.flags = GPUMEM_BUFFER_ZEROED;
            options.alignment = 8 * KiB;
            Buffer zeroed;
            REQUIRE_OK(gpumem_buffer_alloc(context, 77, &options, zeroed.out()));
            CHECK_BYTES(bytes_of(zeroed), Bytes(77, 0));
            CHECK(reinterpret_cast<std::uintptr_t>(address_of(zeroed)) % options.alignment == 0);
            const Buffer fresh = make_labelled(context, 1001, "fresh", kind);
            CHECK_BYTES(bytes_of(fresh), Bytes(1001, 0xFF));
            CHECK(stats_of(context, kind).live_bytes == 1078);
            REQUIRE_OK(zeroed.free());

            CHECK(stats_of(context, kind).live_blocks == 1);
            CHECK(stats_of(context, kind).peak_live_bytes == 1078);
            const std::vector<LiveBlock> blocks = snapshot_of(context, kind);
            REQUIRE(blocks.size() == 1);
            CHECK(blocks[0].size == 1001);
            CHECK(blocks[0].label == "fresh");
            CHECK(blocks[0].address == reinterpret_cast<std::uintptr_t>(address_of(fresh)));
        }
    });
}

TEST_CASE("a large buffer has poisoned ends, and nothing of a freed one outlasts its context") {
    isolated(debugging, [] {
        Context context = make_context();
        Buffer large = make_buffer(context, GiB);
        CHECK_BYTES(bytes_of(make_slice(large, 32 * MiB - 8, 8)), Bytes(8, 0xFF));
        CHECK_BYTES(bytes_of(make_slice(large, GiB - 8, 8)), Bytes(8, 0xFF));
        REQUIRE_OK(gpumem_buffer_free_async(large.release()));
        REQUIRE_OK(gpumem_context_trim(context, 0));
        CHECK(reserved_bytes_of(context) == 0);
        REQUIRE_OK(context.free());
        CHECK((!on_simulator() || simulator().live_resources().empty()));
    });
}

TEST_CASE("a guarded buffer is open to a peer that is enabled later") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_DEBUG=1", "GPUMEM_SIM_DEVICES=2"}, [] {
        const Workspace owner;
        const Workspace peer(0, 1);
        const Buffer buffer = owner.filled(1);
        REQUIRE_OK(gpumem_context_enable_peer(owner.context, 1));
        peer.increment_words(nullptr, buffer);
        CHECK(runs(buffer) == Words{2});
    });
}

TEST_CASE("leaks are listed at exit with their labels and call stacks") {
    const Outcome outcome = watch("leak");
    INFO(outcome.output);
    CHECK(outcome.ending == "exit 0");
    const std::string place = ", allocated at:\n    ";
    for (const char *leak :
         {"1 buffer \"weights\" of 1000 bytes", "1 buffer \"staging\" of 100 bytes",
          "1 buffer \"shared\" of 10 bytes", "3 buffers \"rows\" of 300 bytes in all",
          "1 buffer with no label of 77 bytes", "1 buffer \"sliced\" of 200 bytes"}) {
        CHECK(mentions(outcome.output, "gpumem: leak: " + (leak + place)));
    }
    CHECK(mentions(outcome.output, beside_executable("watched") + "+0x"));
    CHECK_FALSE(mentions(outcome.output, "returned"));
}

TEST_CASE("an overrun is printed even if its asynchronous free is the program's last act") {
    const Outcome outcome = watch("overrun-and-exit");
    INFO(outcome.output);
    CHECK(mentions(outcome.output, "gpumem: overrun of the buffer \"last words\""));
}

TEST_CASE("debug mode says nothing of a correct program") {
    for (const char *scenario : {"use-everything", "free-late", "fork-and-exit"}) {
        if (is_sanitized && mentions(scenario, "fork")) {
            report_skip("the fork: a sanitizer's own exit checks miss the parent's threads");
            continue;
        }
        const Outcome outcome = watch(scenario);
        CAPTURE(scenario);
        CHECK(outcome.output == "");
        CHECK(outcome.ending == "exit 0");
    }
}

TEST_CASE("a wrong value of GPUMEM_DEBUG is an error that names it") {
    isolated({"GPUMEM_DEBUG=loud"}, [] {
        Context context;
        for (int attempt = 0; attempt < 2; ++attempt) {
            CHECK_ERROR(gpumem_context_create(nullptr, context.out()),
                        GPUMEM_ERROR_INVALID_ARGUMENT, "GPUMEM_DEBUG", "\"loud\"");
        }
    });
}

} // namespace gpumem::testing::debug_mode
