// Statuses, the last error, deferred errors, and input that is simply wrong.
#include "support/callback_log.h"
#include "support/catch.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"
#include "support/workspace.h"

#include <sstream>
#include <thread>

using namespace gpumem::testing;

namespace {

constexpr gpumem_status_t invalid = GPUMEM_ERROR_INVALID_ARGUMENT;

// A call that takes a struct with a `struct_size`, which it is given as raw words.
struct StructCall {
    const char *name;
    std::size_t size;
    std::function<gpumem_status_t(void *)> call;

    // `struct_size` bytes exactly, so that a sanitizer sees any access beyond them.
    static Words blank(std::size_t struct_size) {
        Words words(std::max<std::size_t>(struct_size / 4, 1));
        words[0] = struct_size;
        return words;
    }
};

#define STRUCT_CALL(Type, expression)                                                              \
    StructCall {                                                                                   \
#Type, sizeof(Type), [&](void *raw) {                                                      \
            auto *it = static_cast<Type *>(raw);                                                   \
            return expression;                                                                     \
        }       \
    }

struct Objects : Workspace {
    const Stream stream = make_stream(context);
    const Event event = make_event(context, GPUMEM_EVENT_TIMING);
    const Buffer buffer = filled(7);
    void *const address = address_of(buffer);

    const std::vector<StructCall> option_calls{
        STRUCT_CALL(gpumem_context_options_t, gpumem_context_create(it, Context().out())),
        STRUCT_CALL(gpumem_stream_options_t, gpumem_stream_create(context, it, Stream().out())),
        STRUCT_CALL(gpumem_event_options_t, gpumem_event_create(context, it, Event().out())),
        STRUCT_CALL(gpumem_buffer_options_t, gpumem_buffer_alloc(context, 1, it, Buffer().out())),
        STRUCT_CALL(gpumem_foreign_options_t,
                    gpumem_buffer_borrow(context, address, 1, it, Buffer().out())),
        STRUCT_CALL(gpumem_pointer_options_t,
                    gpumem_pointer_alloc_with_options(context, 1, nullptr, it, Pointer().out())),
        STRUCT_CALL(gpumem_heap_options_t, gpumem_heap_create(context, 1, it, Heap().out())),
        STRUCT_CALL(gpumem_launch_options_t,
                    gpumem_kernel_launch(kernel("nothing"), it, nullptr, 0))};

    const std::vector<StructCall> result_calls{
        STRUCT_CALL(gpumem_error_info_t, gpumem_fault_get(0, nullptr, 0, it)),
        STRUCT_CALL(gpumem_driver_info_t, gpumem_driver_get_info(it)),
        STRUCT_CALL(gpumem_device_info_t, gpumem_device_get_info(0, it)),
        STRUCT_CALL(gpumem_pool_stats_t, gpumem_context_get_stats(context, 0, it)),
        STRUCT_CALL(gpumem_context_info_t, gpumem_context_get_info(context, it)),
        STRUCT_CALL(gpumem_stream_info_t, gpumem_stream_get_info(stream, it)),
        STRUCT_CALL(gpumem_pointer_info_t, gpumem_pointer_get_info(address, it)),
        STRUCT_CALL(gpumem_module_info_t, gpumem_module_get_info(module, it)),
        STRUCT_CALL(gpumem_kernel_info_t, gpumem_kernel_get_info(kernel("nothing"), it)),
        STRUCT_CALL(gpumem_event_info_t, gpumem_event_get_info(event, it)),
        STRUCT_CALL(gpumem_buffer_info_t, gpumem_buffer_get_info(buffer, it))};
};

gpumem_buffer_t forged_buffer() {
    return static_cast<gpumem_buffer_t>(as_address(1));
}

} // namespace

TEST_CASE("the version agrees with the header") {
    CHECK(gpumem_version() ==
          GPUMEM_VERSION_MAJOR * 10000 + GPUMEM_VERSION_MINOR * 100 + GPUMEM_VERSION_PATCH);
    CHECK(gpumem_version_string() == std::to_string(GPUMEM_VERSION_MAJOR) + "." +
                                         std::to_string(GPUMEM_VERSION_MINOR) + "." +
                                         std::to_string(GPUMEM_VERSION_PATCH));
}

TEST_CASE("every status of the header has its name, and is fatal if its comment says so") {
    std::istringstream header(read_file(beside_executable("gpumem.h.txt")));
    gpumem_status_t count = 0;
    for (std::string line; std::getline(header, line);) {
        std::string name;
        std::string equals;
        gpumem_status_t status = -1;
        std::istringstream(line) >> name >> equals >> status;
        const bool is_status = name == "GPUMEM_SUCCESS" || name.starts_with("GPUMEM_ERROR_");
        if (is_status && equals == "=") {
            CHECK(gpumem_status_name(status) == name);
            CHECK(gpumem_status_is_fatal(status) == int{mentions(line, "fatal:")});
            ++count;
        }
    }
    CHECK(count > GPUMEM_ERROR_INTERNAL);
    for (const gpumem_status_t unknown : {-1, count, INT32_MAX, INT32_MIN}) {
        CHECK(gpumem_status_name(unknown) == std::string("GPUMEM_UNKNOWN_STATUS"));
        CHECK(gpumem_status_is_fatal(unknown) == 0);
    }
}

TEST_CASE("sizes are read with binary and decimal units and as percentages") {
    const std::map<std::string, std::uint64_t> sizes{{"0", 0},
                                                     {"4096", 4096},
                                                     {"1GiB", GiB},
                                                     {"1.5GiB", 3 * GiB / 2},
                                                     {"1.5G", 3 * GiB / 2},
                                                     {"2kib", 2 * KiB},
                                                     {"512 mb", 512'000'000},
                                                     {"80%", 800},
                                                     {"18446744073709551615", UINT64_MAX}};
    for (const auto &size : sizes) {
        CAPTURE(size.first);
        std::uint64_t bytes = 1;
        CHECK_OK(gpumem_size_parse(size.first.c_str(), 1000, &bytes));
        CHECK(bytes == size.second);
    }
    std::uint64_t bytes = 0;
    for (const char *text : {"", "lots", "-1", "1 parsec", "GiB", "1.2.3G", "nan", "1GiB extra"}) {
        CHECK_ERROR(gpumem_size_parse(text, 1000, &bytes), invalid, *text != 0 ? text : "size");
    }
    for (const char *text : {"18446744073709551616", "99999999999999GiB"}) {
        CHECK(gpumem_size_parse(text, 1000, &bytes) != GPUMEM_SUCCESS);
        CHECK(mentions(gpumem_last_error_message(), text));
    }
}

TEST_CASE("the last error belongs to its thread, and only a failed call changes it") {
    const Context context = make_context();
    CHECK_STATUS(gpumem_buffer_wait(forged_buffer(), 0), GPUMEM_ERROR_INVALID_HANDLE);
    const char *const pointer = gpumem_last_error_message();
    const std::string message = pointer;

    std::thread([] {
        CHECK(gpumem_last_error_message() == std::string());
        CHECK(last_error().status == GPUMEM_SUCCESS);
        CHECK_ERROR(gpumem_device_get_count(nullptr), invalid);
    }).join();
    CHECK_OK(make_buffer(context, noise(10)).free());
    CHECK_STATUS(gpumem_stream_free_async(static_cast<gpumem_stream_t>(as_address(2))),
                 GPUMEM_ERROR_INVALID_HANDLE);
    CHECK_STATUS(gpumem_last_error_get(nullptr), invalid);

    CHECK(pointer == message);
    CHECK(gpumem_last_error_message() == message);
    const gpumem_error_info_t detail = last_error();
    CHECK(detail.status == GPUMEM_ERROR_INVALID_HANDLE);
    CHECK(detail.driver_code == 0);
    CHECK(detail.flags == 0);
    CHECK(detail.message_size == message.size() + 1);
}

TEST_CASE("errors of asynchronous frees are each given once, oldest first, to any thread") {
    take_deferred_errors();
    gpumem_buffer_free_async(forged_buffer());
    gpumem_event_free_async(static_cast<gpumem_event_t>(as_address(1)));
    gpumem_buffer_free(forged_buffer());

    std::vector<DeferredError> errors;
    std::thread([&] { errors = take_deferred_errors(); }).join();
    REQUIRE(errors.size() == 2);
    CHECK_STATUS(errors[0].status, GPUMEM_ERROR_INVALID_HANDLE);
    CHECK(mentions(errors[0].message, "buffer"));
    CHECK(mentions(errors[1].message, "event"));
    CHECK(take_deferred_errors().empty());
}

TEST_CASE("64 deferred errors are kept whole, and one more counts the rest") {
    take_deferred_errors();
    for (int index = 0; index < 64 + 137; ++index) {
        gpumem_buffer_free_async(forged_buffer());
    }
    const std::vector<DeferredError> errors = take_deferred_errors();
    REQUIRE(errors.size() == 65);
    CHECK(errors[63].message == errors[0].message);
    CHECK(mentions(errors[64].message, "137"));
}

TEST_CASE("the blocking free that ends a context returns an error in a release that was put off") {
    NEEDS_SIMULATOR();
    isolated([] {
        Context context = make_context();
        CHECK_OK(gpumem_module_free_async(load_module(context).release()));
        REQUIRE(simulator().fail_call("cuModuleUnload", 1, CUDA_ERROR_UNKNOWN, 0) == 0);
        CHECK_ERROR(context.free(), GPUMEM_ERROR_DRIVER, "cuModuleUnload");
        CHECK(take_deferred_errors().empty());
    });
}

TEST_CASE("an error in a release that was put off outlives its context") {
    NEEDS_SIMULATOR();
    isolated([] {
        Context context = make_context();
        CHECK_OK(gpumem_module_free_async(load_module(context).release()));
        REQUIRE(simulator().fail_call("cuModuleUnload", 1, CUDA_ERROR_UNKNOWN, 0) == 0);
        CHECK_OK(gpumem_context_free_async(context.release()));

        // A background thread ends the context.
        auto info = sized<gpumem_error_info_t>();
        for (int tries = 0; tries < 10'000 && info.status == GPUMEM_SUCCESS; ++tries) {
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
            REQUIRE_OK(gpumem_deferred_error_take(nullptr, 0, &info));
        }
        CHECK_STATUS(info.status, GPUMEM_ERROR_DRIVER);
        CHECK(info.driver_code == CUDA_ERROR_UNKNOWN);
    });
}

TEST_CASE("a message names the buffer by its label") {
    const Context context = make_context();
    auto options = sized<gpumem_buffer_options_t>();
    options.label = "key cache";
    Buffer buffer;
    REQUIRE_OK(gpumem_buffer_alloc(context, 2, &options, buffer.out()));
    CHECK_ERROR(gpumem_buffer_write(buffer, 0, "abc", 3), GPUMEM_ERROR_OUT_OF_RANGE, "key cache");
}

TEST_CASE("a NULL pointer is refused wherever one is needed, and changes nothing") {
    const Objects all;
    gpumem_context_t context = all.context;
    gpumem_buffer_t buffer = all.buffer;
    const std::string path = module_path();
    const std::string image = read_file(path);
    auto info = sized<gpumem_error_info_t>();
    std::uint64_t number = 0;
    CallbackLog log;
    REQUIRE_OK(gpumem_event_record(all.event, all.stream));

#define CHECK_NULL(call) CHECK_ERROR(call, invalid, "null")
    CHECK_NULL(gpumem_fault_get(0, nullptr, 10, &info));
    CHECK_NULL(gpumem_deferred_error_take(nullptr, 10, &info));
    CHECK_NULL(gpumem_deferred_error_take(nullptr, 0, nullptr));
    CHECK_NULL(gpumem_device_get_count(nullptr));
    CHECK_NULL(gpumem_device_get_attribute(0, CU_DEVICE_ATTRIBUTE_WARP_SIZE, nullptr));
    CHECK_NULL(gpumem_size_parse(nullptr, 0, &number));
    CHECK_NULL(gpumem_size_parse("1", 0, nullptr));
    CHECK_NULL(gpumem_context_create(nullptr, nullptr));
    CHECK_NULL(gpumem_context_get_device_memory(context, nullptr, &number));
    CHECK_NULL(gpumem_context_get_device_memory(context, &number, nullptr));
    CHECK_NULL(gpumem_context_get_default_stream(context, nullptr));
    CHECK_NULL(gpumem_stream_create(context, nullptr, nullptr));
    CHECK_NULL(gpumem_stream_borrow(context, nullptr, nullptr));
    CHECK_NULL(gpumem_stream_add_callback(all.stream, nullptr, nullptr));
    CHECK_NULL(gpumem_event_create(context, nullptr, nullptr));
    CHECK_NULL(gpumem_event_borrow(context, nullptr, Event().out()));
    CHECK_NULL(gpumem_event_get_info(all.event, nullptr));
    CHECK_NULL(gpumem_event_query(all.event, nullptr));
    CHECK_NULL(gpumem_event_get_elapsed(all.event, all.event, nullptr));
    CHECK_NULL(gpumem_buffer_alloc(context, 1, nullptr, nullptr));
    CHECK_NULL(gpumem_buffer_alloc_array(context, 1, 1, nullptr, nullptr));
    CHECK_NULL(gpumem_buffer_from_host(context, "a", 1, nullptr, nullptr));
    CHECK_NULL(gpumem_buffer_from_host(context, nullptr, 1, nullptr, Buffer().out()));
    CHECK_NULL(gpumem_buffer_slice(buffer, 0, 1, nullptr));
    CHECK_NULL(gpumem_buffer_write(buffer, 0, nullptr, 1));
    CHECK_NULL(gpumem_buffer_write_async(buffer, 0, nullptr, 1, nullptr));
    CHECK_NULL(gpumem_buffer_read(buffer, 0, nullptr, 1));
    CHECK_NULL(gpumem_buffer_fill(buffer, 0, 1, nullptr, 1));
    CHECK_NULL(gpumem_buffer_fill_async(buffer, 0, 1, nullptr, 1, nullptr));
    CHECK_NULL(gpumem_buffer_get_address(buffer, nullptr));
    CHECK_NULL(gpumem_buffer_begin_use(buffer, GPUMEM_ACCESS_READ, nullptr, nullptr));
    CHECK_NULL(gpumem_buffer_detach(buffer, nullptr));
    CHECK_NULL(gpumem_buffer_attach(all.address, 1, nullptr));
    CHECK_NULL(gpumem_buffer_borrow(context, all.address, 1, nullptr, nullptr));
    CHECK_NULL(
        gpumem_buffer_adopt(context, all.address, 1, nullptr, nullptr, &log, Buffer().out()));
    CHECK_NULL(
        gpumem_buffer_adopt(context, all.address, 1, nullptr, CallbackLog::record, &log, nullptr));
    CHECK_NULL(gpumem_module_load(context, nullptr, 1, Module().out()));
    CHECK_NULL(gpumem_module_load(context, image.data(), image.size(), nullptr));
    CHECK_NULL(gpumem_module_load_file(context, nullptr, Module().out()));
    CHECK_NULL(gpumem_module_load_file(context, path.c_str(), nullptr));
    CHECK_NULL(gpumem_module_get_kernel(all.module, nullptr, Kernel().out()));
    CHECK_NULL(gpumem_module_get_kernel(all.module, "nothing", nullptr));
    CHECK_NULL(gpumem_module_get_global(all.module, nullptr, 0, Buffer().out()));
    CHECK_NULL(gpumem_module_get_global(all.module, "counter", 0, nullptr));
    CHECK_NULL(gpumem_kernel_launch(all.kernel("spin"), nullptr, nullptr, 1));
    for (const StructCall &result : all.result_calls) {
        CAPTURE(result.name);
        CHECK_NULL(result.call(nullptr));
    }
#undef CHECK_NULL

    CHECK(runs(buffer) == Words{7});
    CHECK(stats_of(context).live_blocks == 1);
    CHECK(log.so_far().empty());
}

TEST_CASE("a stale handle is refused in every place that takes one") {
    const Objects all;
    gpumem_stream_t stream = make_stream(all.context);
    gpumem_event_t event = make_event(all.context);
    gpumem_buffer_t buffer = all.filled(0);
    auto options = sized<gpumem_buffer_options_t>();
    auto by_stream = sized<gpumem_foreign_options_t>();
    auto by_event = by_stream;
    options.stream = by_stream.producer_stream = stream;
    by_event.producer_event = event;
    const Buffer other = all.filled(0);
    void *address = nullptr;
    double seconds = 0;

#define CHECK_STALE(call, type) CHECK_ERROR(call, GPUMEM_ERROR_INVALID_HANDLE, type)
    CHECK_STALE(gpumem_buffer_alloc(all.context, 1, &options, Buffer().out()), "stream");
    CHECK_STALE(gpumem_buffer_write_async(all.buffer, 0, "a", 1, stream), "stream");
    CHECK_STALE(gpumem_buffer_write_async(all.buffer, 0, nullptr, 0, stream), "stream");
    CHECK_STALE(gpumem_buffer_fill_async(all.buffer, 0, 1, "a", 1, stream), "stream");
    CHECK_STALE(gpumem_buffer_copy_async(all.buffer, other, stream), "stream");
    CHECK_STALE(gpumem_buffer_begin_use(all.buffer, 0, stream, &address), "stream");
    CHECK_STALE(gpumem_buffer_end_use(all.buffer, 0, stream), "stream");
    CHECK_STALE(gpumem_event_record(all.event, stream), "stream");
    CHECK_STALE(launch(all.kernel("nothing"), stream, {}), "stream");
    CHECK_STALE(gpumem_buffer_borrow(all.context, all.address, 1, &by_stream, Buffer().out()),
                "stream");
    CHECK_STALE(gpumem_buffer_borrow(all.context, all.address, 1, &by_event, Buffer().out()),
                "event");
    CHECK_STALE(gpumem_stream_wait_event(all.stream, event), "event");
    CHECK_STALE(gpumem_event_get_elapsed(all.event, event, &seconds), "event");
    CHECK_STALE(gpumem_buffer_copy(all.buffer, buffer), "buffer");
    CHECK_STALE(gpumem_buffer_copy_range(buffer, 0, all.buffer, 0, 1), "buffer");
#undef CHECK_STALE
    CHECK(runs(all.buffer) == Words{7});
}

TEST_CASE("a failed call sets its output handle or address to NULL") {
    const auto cleared = [](auto *output, const auto &call) {
        output = static_cast<decltype(output)>(as_address(8));
        return call(&output) != GPUMEM_SUCCESS && output == nullptr;
    };
    const gpumem_context_options_t no_size{};
#define CHECK_CLEARED(Type, call)                                                                  \
    CHECK(cleared(static_cast<Type>(nullptr), [&](Type *out) { return call; }))
    CHECK_CLEARED(gpumem_context_t, gpumem_context_create(&no_size, out));
    CHECK_CLEARED(gpumem_stream_t, gpumem_stream_create(nullptr, nullptr, out));
    CHECK_CLEARED(gpumem_stream_t, gpumem_stream_borrow(nullptr, nullptr, out));
    CHECK_CLEARED(gpumem_stream_t, gpumem_context_get_default_stream(nullptr, out));
    CHECK_CLEARED(gpumem_event_t, gpumem_event_create(nullptr, nullptr, out));
    CHECK_CLEARED(gpumem_event_t, gpumem_event_borrow(nullptr, nullptr, out));
    CHECK_CLEARED(gpumem_buffer_t, gpumem_buffer_alloc(nullptr, 1, nullptr, out));
    CHECK_CLEARED(gpumem_buffer_t, gpumem_buffer_alloc_array(nullptr, SIZE_MAX, 2, nullptr, out));
    CHECK_CLEARED(gpumem_buffer_t, gpumem_buffer_from_host(nullptr, nullptr, 1, nullptr, out));
    CHECK_CLEARED(gpumem_buffer_t, gpumem_buffer_slice(nullptr, 0, 0, out));
    CHECK_CLEARED(gpumem_buffer_t, gpumem_buffer_attach(nullptr, 0, out));
    CHECK_CLEARED(gpumem_buffer_t, gpumem_buffer_borrow(nullptr, nullptr, 1, nullptr, out));
    CHECK_CLEARED(gpumem_buffer_t,
                  gpumem_buffer_adopt(nullptr, nullptr, 1, nullptr, nullptr, nullptr, out));
    CHECK_CLEARED(gpumem_buffer_t, gpumem_module_get_global(nullptr, nullptr, 0, out));
    CHECK_CLEARED(gpumem_module_t, gpumem_module_load(nullptr, nullptr, 0, out));
    CHECK_CLEARED(gpumem_module_t, gpumem_module_load_file(nullptr, nullptr, out));
    CHECK_CLEARED(gpumem_kernel_t, gpumem_module_get_kernel(nullptr, nullptr, out));

    CHECK_CLEARED(void *, gpumem_buffer_get_address(nullptr, out));
    CHECK_CLEARED(void *, gpumem_buffer_begin_use(nullptr, 0, nullptr, out));
    CHECK_CLEARED(void *, gpumem_buffer_detach(nullptr, out));
#undef CHECK_CLEARED
}

TEST_CASE("options may be short, or long with a zero tail, but need a size and known flags") {
    const Objects all;
    for (const StructCall &options : all.option_calls) {
        CAPTURE(options.name);
        CHECK_OK(options.call(nullptr));
        CHECK_OK(options.call(StructCall::blank(options.size).data()));
        CHECK_OK(options.call(StructCall::blank(8).data()));
        CHECK_ERROR(options.call(StructCall::blank(0).data()), invalid, "struct_size");
        CHECK_ERROR(options.call(StructCall::blank(3).data()), invalid, "struct_size");

        Words newer = StructCall::blank(options.size + 16);
        CHECK_OK(options.call(newer.data()));
        newer.back() = 0x0100'0000;
        CHECK_ERROR(options.call(newer.data()), invalid, "struct_size|unknown|newer");

        Words flagged = StructCall::blank(options.size);
        flagged[1] = 0x4000'0000;
        CHECK_ERROR(options.call(flagged.data()), invalid, "flag");
    }
}

TEST_CASE("fields past a short struct count as zero, whatever lies there") {
    const Context context = make_context();
    auto options = sized<gpumem_buffer_options_t>();
    options.struct_size = offsetof(gpumem_buffer_options_t, stream);
    options.kind = GPUMEM_MEMORY_PINNED;
    options.alignment = 3;
    Buffer buffer;
    REQUIRE_OK(gpumem_buffer_alloc(context, 1, &options, buffer.out()));
    CHECK(info_of(buffer).kind == GPUMEM_MEMORY_PINNED);
}

TEST_CASE("a result struct is filled only as far as its size, which it keeps") {
    const Objects all;
    for (const StructCall &result : all.result_calls) {
        CAPTURE(result.name);
        Words whole = StructCall::blank(result.size);
        CHECK_OK(result.call(whole.data()));
        CHECK(whole[0] == result.size);

        Words older(whole.size(), 0xEEEE'EEEE);
        older[0] = 8;
        Words expected = older;
        expected[1] = whole[1];
        CHECK_OK(result.call(older.data()));
        CHECK(older == expected);

        Words newer = StructCall::blank(result.size + 16);
        CHECK_OK(result.call(newer.data()));
        CHECK(newer.back() == 0);
        CHECK_ERROR(result.call(StructCall::blank(0).data()), invalid, "struct_size");
    }
}

TEST_CASE("unknown kinds and accesses, reserved fields and misplaced flags are refused") {
    const Objects all;
    const auto allocate = [&](const gpumem_buffer_options_t &options) {
        return gpumem_buffer_alloc(all.context, 1, &options, Buffer().out());
    };
    constexpr std::uint32_t size = sizeof(gpumem_buffer_options_t);
    CHECK_ERROR(allocate({size, 0, 77, 0, nullptr, 0, nullptr, 0, nullptr}), invalid, "kind", "77");
    CHECK_ERROR(allocate({size, 0, 0, 1, nullptr, 0, nullptr, 0, nullptr}), invalid, "reserved");
    CHECK_ERROR(allocate({size, GPUMEM_BUFFER_READ_ONLY, 0, 0, nullptr, 0, nullptr, 0, nullptr}),
                invalid, "flag");
    const Stream alien = make_stream(make_context());
    CHECK_ERROR(allocate({size, 0, 0, 0, alien, 0, nullptr, 0, nullptr}), invalid, "stream",
                "context");

    auto foreign = sized<gpumem_foreign_options_t>();
    foreign.flags = GPUMEM_BUFFER_ZEROED;
    CHECK_ERROR(gpumem_buffer_borrow(all.context, all.address, 4, &foreign, Buffer().out()),
                invalid, "flag");
    auto context = sized<gpumem_context_options_t>();
    auto stream = sized<gpumem_stream_options_t>();
    context.reserved = stream.reserved = 1;
    CHECK_ERROR(gpumem_context_create(&context, Context().out()), invalid, "reserved");
    CHECK_ERROR(gpumem_stream_create(all.context, &stream, Stream().out()), invalid, "reserved");

    auto stats = sized<gpumem_pool_stats_t>();
    void *address = nullptr;
    CHECK_ERROR(gpumem_context_get_stats(all.context, 77, &stats), invalid, "kind", "77");
    CHECK_ERROR(gpumem_buffer_begin_use(all.buffer, 77, nullptr, &address), invalid, "access");
    CHECK_ERROR(gpumem_buffer_end_use(all.buffer, 77, nullptr), invalid, "access");
    CHECK_ERROR(gpumem_module_get_global(all.module, "step", 77, Buffer().out()), invalid,
                "access");
    CHECK(runs(all.buffer) == Words{7});
}
