// Handles are checked, and can be freed in any order on any thread.
#include "support/catch.h"
#include "support/handle_types.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"

#include <algorithm>
#include <future>
#include <latch>
#include <set>
#include <thread>

using namespace gpumem::testing;

namespace {

void check_refused(const HandleType &type, void *handle) {
    CAPTURE(type.name, handle);
    CHECK_ERROR(type.use(handle), GPUMEM_ERROR_INVALID_HANDLE, type.name);
    CHECK_ERROR(type.free(handle), GPUMEM_ERROR_INVALID_HANDLE, type.name);
    CHECK_STATUS(type.free_async(handle), GPUMEM_ERROR_INVALID_HANDLE);
}

// Makes calls of many kinds, each through `around`, and frees all that it made.
void tour(const std::function<void(const std::function<void()> &)> &around) {
    Context context;
    Stream stream;
    Event event;
    Module module;
    Kernel kernel;
    Buffer buffer;
    Buffer pinned;
    Pointer pointer;
    const std::uint32_t one = 1;
    const std::vector<std::function<void()>> calls{
        [&] { context = make_context(); },
        [&] { stream = make_stream(context); },
        [&] { event = make_event(context); },
        [&] { module = load_module(context); },
        [&] { kernel = get_kernel(module, "increment_words"); },
        [&] { buffer = make_buffer(context, 4); },
        [&] { pinned = make_buffer(context, 4, GPUMEM_MEMORY_PINNED); },
        [&] { REQUIRE_OK(gpumem_buffer_write(buffer, 0, &one, 4)); },
        [&] {
            REQUIRE_OK(launch(kernel, stream, {writes(buffer), value(one)}));
        },
        [&] { REQUIRE_OK(gpumem_buffer_copy_async(pinned, buffer, nullptr)); },
        [&] { REQUIRE_OK(gpumem_event_record(event, stream)); },
        [&] { REQUIRE_OK(gpumem_event_wait(event, GPUMEM_WAIT_FOREVER)); },
        [&] { CHECK(runs(pinned) == Words{2}); },
        [&] { CHECK(gpumem_module_get_kernel(module, "absent", Kernel().out()) != 0); },
        [&] { REQUIRE_OK(gpumem_context_status(context)); },
        [&] { REQUIRE_OK(gpumem_buffer_resize(buffer, 20 * MiB, stream)); },
        [&] { pointer = make_pointer(context, 4, nullptr); },
        [&] { REQUIRE_OK(gpumem_pointer_note_use(pointer, raw_stream_of(stream))); },
        [&] { CHECK(snapshot_of(context).size() == 2); },
        [&] { REQUIRE_OK(pointer.free()); },
        [&] { REQUIRE_OK(gpumem_context_forget_stream(context, raw_stream_of(stream))); },
        [&] { REQUIRE_OK(gpumem_context_set_limit(context, 0)); },
        [&] { REQUIRE_OK(buffer.free()); },
        [&] { REQUIRE_OK(gpumem_buffer_free_async(pinned.release())); },
        [&] { REQUIRE_OK(kernel.free()); },
        [&] { REQUIRE_OK(module.free()); },
        [&] { REQUIRE_OK(event.free()); },
        [&] { REQUIRE_OK(stream.free()); },
        [&] { REQUIRE_OK(gpumem_context_trim(context, 0)); },
        [&] { REQUIRE_OK(context.free()); }};
    for (std::size_t index = 0; index < calls.size(); ++index) {
        CAPTURE(index);
        around(calls[index]);
    }
}

Context shared_context() {
    auto options = sized<gpumem_context_options_t>();
    options.flags = GPUMEM_CONTEXT_SHARED;
    Context context;
    REQUIRE_OK(gpumem_context_create(&options, context.out()));
    return context;
}

} // namespace

TEST_CASE("freeing NULL succeeds, and using it does not") {
    for (const HandleType &type : handle_types()) {
        CAPTURE(type.name);
        CHECK_OK(type.free(nullptr));
        CHECK_OK(type.free_async(nullptr));
        CHECK_ERROR(type.use(nullptr), GPUMEM_ERROR_INVALID_HANDLE, type.name, "null");
    }
}

TEST_CASE("a freed handle stays refused when new objects take its place") {
    const Workspace work;
    for (const HandleType &type : handle_types()) {
        for (const auto free : {type.free, type.free_async}) {
            void *const stale = type.make(work);
            CHECK_OK(free(stale));
            check_refused(type, stale);

            void *const fresh = type.make(work);
            check_refused(type, stale);
            CHECK_OK(type.use(fresh));
            CHECK_OK(type.free(fresh));
        }
    }
}

TEST_CASE("no handle is given twice, or could be an address") {
    const Context context = make_context();
    std::set<std::uint64_t> seen;
    constexpr std::size_t count = 5000;
    while (seen.size() < count) {
        const Buffer buffer = make_buffer(context, 1);
        const std::uint64_t bits = device_pointer(buffer);
        if (bits >> 63 != 1 || !seen.insert(bits).second) {
            break;
        }
    }
    CHECK(seen.size() == count);
}

TEST_CASE("a forged handle is refused") {
    const Workspace work;
    int on_the_stack = 0;
    for (const HandleType &type : handle_types()) {
        void *const real = type.make(work);
        const std::uint64_t top_bit = std::uint64_t{1} << 63;
        for (void *forged : {as_address(1), as_address(top_bit), as_address(UINT64_MAX),
                             as_address(device_pointer(real) ^ top_bit),
                             as_address(device_pointer(real) ^ 0x0000'4000'4000'4000),
                             static_cast<void *>(&on_the_stack)}) {
            check_refused(type, forged);
        }
        CHECK_OK(type.free(real));
    }
}

TEST_CASE("a handle of the wrong type is refused and left alive") {
    const Workspace work;
    for (const HandleType &actual : handle_types()) {
        CAPTURE(actual.name);
        void *const handle = actual.make(work);
        for (const HandleType &claimed : handle_types()) {
            if (&claimed != &actual) {
                check_refused(claimed, handle);
            }
        }
        CHECK_OK(actual.use(handle));
        CHECK_OK(actual.free(handle));
    }
}

TEST_CASE("of two threads that free one handle exactly one succeeds, while a third uses it") {
    const Workspace work;
    for (const HandleType &type : handle_types()) {
        CAPTURE(type.name);
        const bool is_cheap = type.name != "context" && type.name != "module";
        std::vector<void *> handles(is_cheap ? 200 : 8);
        for (void *&handle : handles) {
            handle = type.make(work);
        }
        std::latch start(3);
        const auto race = [&](gpumem_status_t (*call)(void *)) {
            return std::async(std::launch::async, [&, call] {
                Statuses statuses(handles.size());
                start.arrive_and_wait();
                for (std::size_t index = 0; index < handles.size(); ++index) {
                    statuses[index] = call(handles[index]);
                    std::this_thread::yield();
                }
                return statuses;
            });
        };
        std::array racers{race(type.free), race(type.free_async), race(type.use)};
        const Statuses freed = racers[0].get();
        const Statuses dropped = racers[1].get();
        const Statuses used = racers[2].get();
        for (std::size_t index = 0; index < handles.size(); ++index) {
            REQUIRE(std::min(freed[index], dropped[index]) == GPUMEM_SUCCESS);
            REQUIRE(std::max(freed[index], dropped[index]) == GPUMEM_ERROR_INVALID_HANDLE);
            REQUIRE((used[index] == GPUMEM_SUCCESS || used[index] == GPUMEM_ERROR_INVALID_HANDLE));
        }
    }
    CHECK(stats_of(work.context).live_blocks == 0);
}

TEST_CASE("children still work and free cleanly after their context is freed") {
    Context context = make_context();
    Stream stream = make_stream(context);
    Event event = make_event(context);
    Module module = load_module(context);
    std::vector<Buffer> buffers;
    buffers.reserve(memory_kinds.size());
    for (const std::uint32_t kind : memory_kinds) {
        buffers.push_back(make_buffer(context, Bytes{41, 0, 0, 0}, kind));
    }
    CHECK_OK(context.free());

    Kernel kernel = get_kernel(module, "increment_words");
    CHECK_OK(module.free());
    for (Buffer &buffer : buffers) {
        CHECK_OK(launch(kernel, stream, {writes(buffer), value(1U)}));
        CHECK_OK(launch(kernel, nullptr, {writes(buffer), value(1U)}));
        CHECK(runs(buffer) == Words{43});
        CHECK_OK(buffer.free());
    }
    CHECK_OK(gpumem_event_record(event, stream));
    CHECK_OK(stream.free());
    CHECK_OK(kernel.free());
    CHECK_OK(event.free());
}

TEST_CASE("every order of frees succeeds with work pending and leaves nothing live") {
    const auto try_orders = [](int stride) {
        std::array order{0, 1, 2, 3, 4};
        int permutation = 0;
        do {
            if (permutation++ % stride != 0) {
                continue;
            }
            CAPTURE(order);
            Context context = make_context();
            Stream stream = make_stream(context);
            Module module = load_module(context);
            Kernel kernel = get_kernel(module, "increment_words");
            Buffer buffer = make_buffer(context, 4, memory_kinds.at(permutation % 3), stream);
            REQUIRE_OK(launch(kernel, stream, {writes(buffer), value(1U)}));
            const std::array<std::function<gpumem_status_t()>, 5> frees{
                [&] { return context.free(); }, [&] { return stream.free(); },
                [&] { return module.free(); }, [&] { return kernel.free(); },
                [&] { return buffer.free(); }};
            for (const int index : order) {
                CHECK_OK(frees.at(index)());
            }
            if (on_simulator()) {
                REQUIRE(simulator().live_resources() == "");
            }
        } while (std::next_permutation(order.begin(), order.end()));
    };
    if (on_simulator()) {
        isolated([&] { try_orders(1); });
    } else {
        try_orders(7);
    }
}

TEST_CASE("nothing stays live after frees that do not wait") {
    NEEDS_SIMULATOR();
    isolated([] {
        {
            Workspace work;
            for (const HandleType &type : handle_types()) {
                CHECK_OK(type.free_async(type.make(work)));
            }
            for (const std::uint32_t kind : memory_kinds) {
                Buffer buffer = make_buffer(work.context, KiB, kind);
                work.set_words(nullptr, buffer, 1);
                CHECK_OK(gpumem_buffer_free_async(buffer.release()));
            }
            for (auto &[name, kernel] : work.kernels) {
                CHECK_OK(gpumem_kernel_free_async(kernel.release()));
            }
            CHECK_OK(gpumem_module_free_async(work.module.release()));
            CHECK_OK(gpumem_context_free_async(work.context.release()));
        }
        for (int tries = 0; tries < 2000 && !simulator().live_resources().empty(); ++tries) {
            std::this_thread::sleep_for(std::chrono::milliseconds(5));
        }
        CHECK(simulator().live_resources() == "");
        CHECK(take_deferred_errors().empty());
    });
}

TEST_CASE("a program can move to a new thread between every two calls") {
    tour([](const std::function<void()> &call) {
        std::async(std::launch::async, [&] {
            call();
            CHECK(current_context() == nullptr);
        }).get();
    });
}

TEST_CASE("every call leaves the caller's own context current") {
    const OwnContext own = make_own_context();
    tour([&](const std::function<void()> &call) {
        call();
        CHECK(current_context() == own.get());
    });
}

TEST_CASE("every call leaves the thread's capture mode as it was") {
    const PrimaryContext current;
    const auto exchange_mode = [](CUstreamCaptureMode mode) {
        REQUIRE_CUDA(cuda().cuThreadExchangeStreamCaptureMode(&mode));
        return mode;
    };
    constexpr CUstreamCaptureMode chosen = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    const CUstreamCaptureMode original = exchange_mode(chosen);
    tour([&](const std::function<void()> &call) {
        call();
        CHECK(exchange_mode(chosen) == chosen);
    });
    exchange_mode(original);
}

TEST_CASE("a caller can make the primary context current for other libraries") {
    const Context context = make_context();
    auto info = sized<gpumem_context_info_t>();
    REQUIRE_OK(gpumem_context_get_info(context, &info));
    CHECK(info.device == 0);
    std::async(std::launch::async, [&] {
        REQUIRE_OK(gpumem_context_make_current(context));
        CHECK(current_context() == info.raw);
        CHECK(runs(RawMemory(KiB, 7).words()) == Words{7});
    }).get();
    const PrimaryContext primary;
    CHECK(current_context() == info.raw);
}

TEST_CASE("threads allocate, launch and free at once, on their own streams and a shared buffer") {
    const Workspace work;
    const Buffer total = work.filled(0, GPUMEM_MEMORY_DEVICE, 4);
    constexpr std::uint32_t rounds = 150;
    const auto count_failures = [&](gpumem_stream_t stream, std::uint32_t first_word) {
        auto options = sized<gpumem_buffer_options_t>();
        int failures = 0;
        for (std::uint32_t word = first_word; word < first_word + rounds; ++word) {
            options.stream = word % 5 == 0 ? nullptr : stream;
            options.kind = word % 7 == 0 ? GPUMEM_MEMORY_PINNED : GPUMEM_MEMORY_DEVICE;
            gpumem_buffer_t own = nullptr;
            std::uint32_t seen = 0;
            gpumem_status_t status =
                gpumem_buffer_alloc(work.context, std::size_t{4} << word % 20, &options, &own);
            status |= gpumem_buffer_fill_async(own, 0, 4, &word, 4, stream);
            status |= launch(work.kernel("increment_words"), stream, {writes(total), value(1U)});
            status |= gpumem_buffer_read(own, 0, &seen, 4);
            status |= launch(work.kernel("increment_words"), stream, {writes(own), value(1U)});
            status |= gpumem_buffer_free_async(own);
            failures += status != GPUMEM_SUCCESS || seen != word;
        }
        return failures;
    };

    std::array<Stream, 4> streams;
    for (Stream &stream : streams) {
        stream = make_stream(work.context);
    }
    std::array<std::future<int>, streams.size()> workers;
    for (std::uint32_t index = 0; index < workers.size(); ++index) {
        workers.at(index) = std::async(std::launch::async, count_failures,
                                       gpumem_stream_t{streams.at(index)}, index * 1000);
    }
    int failures = 0;
    for (std::future<int> &worker : workers) {
        failures += worker.get();
    }
    CHECK(failures == 0);
    CHECK(runs(total) == Words{workers.size() * rounds});
}

TEST_CASE("threads queue work on their own words of one buffer, and read them back, at once") {
    const Context context = make_context();
    constexpr std::uint32_t rounds = 200;
    const Buffer shared = make_buffer(context, std::size_t{rounds} * 8);
    const auto count_failures = [&](gpumem_stream_t stream, std::uint32_t first) {
        int failures = 0;
        for (std::uint32_t word = first; word < 2 * rounds; word += 2) {
            const std::size_t offset = std::size_t{word} * 4;
            std::uint32_t seen = UINT32_MAX;
            gpumem_status_t status = gpumem_buffer_fill_async(shared, offset, 4, &word, 4, stream);
            status |= gpumem_buffer_read(shared, offset, &seen, 4);
            failures += status != GPUMEM_SUCCESS || seen != word;
        }
        return failures;
    };
    const Stream even = make_stream(context);
    const Stream odd = make_stream(context);
    auto there = std::async(std::launch::async, count_failures, gpumem_stream_t{odd}, 1);
    CHECK(count_failures(even, 0) == 0);
    CHECK(there.get() == 0);
}

TEST_CASE("requests for the shared context get their own handles to one pool") {
    const Context separate = make_context();
    Context first = shared_context();
    const Context second = shared_context();
    CHECK(device_pointer(first) != device_pointer(second));

    const Buffer buffer = make_buffer(first, 1000);
    CHECK_OK(first.free());
    CHECK(stats_of(second).live_bytes == 1000);
    CHECK(stats_of(separate).live_bytes == 0);

    auto options = sized<gpumem_context_options_t>();
    options.flags = GPUMEM_CONTEXT_SHARED;
    options.limit_bytes = GiB;
    CHECK_ERROR(gpumem_context_create(&options, Context().out()), GPUMEM_ERROR_INVALID_STATE,
                "limit");
}
