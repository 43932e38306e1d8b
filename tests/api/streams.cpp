// Streams, events, timeouts and completion callbacks.
#include "support/callback_log.h"
#include "support/catch.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/workspace.h"

#include <future>
#include <stdexcept>

using namespace gpumem::testing;

namespace {

constexpr std::uint64_t forever = GPUMEM_WAIT_FOREVER;

// A word that kernels write with no tracking, so that only the wait under test orders it.
class UntrackedWord {
public:
    explicit UntrackedWord(const Workspace &work)
        : work_(work), buffer_(work.filled(0, GPUMEM_MEMORY_PINNED, 4)),
          word_(static_cast<std::uint32_t *>(address_of(buffer_))) {}

    void set_slowly(gpumem_stream_t stream, std::uint32_t word) const {
        work_.slow_down(stream);
        REQUIRE_OK(
            launch(work_.kernel("set_words"), stream, {value(word_), value(1U), value(word)}));
    }
    void increment(gpumem_stream_t stream) const {
        REQUIRE_OK(launch(work_.kernel("increment_words"), stream, {value(word_), value(1U)}));
    }
    std::uint32_t get() const { return *word_; }

private:
    const Workspace &work_;
    Buffer buffer_;
    std::uint32_t *word_;
};

Stream make_stream_with(gpumem_context_t context, std::uint32_t flags, std::int32_t priority) {
    auto options = sized<gpumem_stream_options_t>();
    options.flags = flags;
    options.priority = priority;
    Stream stream;
    REQUIRE_OK(gpumem_stream_create(context, &options, stream.out()));
    return stream;
}

bool is_done(gpumem_event_t event) {
    std::int32_t done = -1;
    REQUIRE_OK(gpumem_event_query(event, &done));
    REQUIRE((done == 0 || done == 1));
    return done == 1;
}

} // namespace

TEST_CASE("a stream's priority is clamped to the device's range") {
    const Context context = make_context();
    const auto priority_given = [&](std::int32_t asked) {
        auto info = sized<gpumem_stream_info_t>();
        REQUIRE_OK(gpumem_stream_get_info(make_stream_with(context, 0, asked), &info));
        return info.priority;
    };
    CHECK(priority_given(0) == 0);
    CHECK(priority_given(1000) == 0);
    CHECK(priority_given(-1) == -1);
    CHECK(priority_given(-1000) < 0);
    CHECK(priority_given(-1000) == priority_given(-2000));
}

TEST_CASE("only a blocking stream waits for CUDA's legacy stream") {
    const Workspace work;
    const UntrackedWord word(work);
    Stream legacy;
    REQUIRE_OK(gpumem_stream_borrow(work.context, nullptr, legacy.out()));
    const Stream blocking = make_stream_with(work.context, GPUMEM_STREAM_BLOCKING, 0);
    const Stream plain = make_stream(work.context);
    word.set_slowly(legacy, 1);
    word.increment(blocking);
    REQUIRE_OK(gpumem_stream_wait(blocking, forever));
    CHECK(word.get() == 2);

    const Buffer buffer = work.filled(0);
    const Gate gate(work, legacy);
    work.increment_words(plain, buffer);
    work.increment_words(nullptr, buffer);
    CHECK(runs(buffer) == Words{2});
    CHECK(gate.held());
}

TEST_CASE("a NULL stream is the context's default stream, which outlives a handle to it") {
    const Workspace work;
    const UntrackedWord word(work);
    Stream first;
    Stream second;
    REQUIRE_OK(gpumem_context_get_default_stream(work.context, first.out()));
    REQUIRE_OK(gpumem_context_get_default_stream(work.context, second.out()));
    CHECK(raw_stream_of(first) == raw_stream_of(second));
    CHECK_OK(first.free());

    word.set_slowly(nullptr, 1);
    REQUIRE_OK(gpumem_stream_wait(second, forever));
    CHECK(word.get() == 1);
}

TEST_CASE("waits and blocking frees return only after the object's work") {
    Workspace work;
    const UntrackedWord word(work);
    Stream stream = make_stream(work.context);
    Event event = make_event(work.context);
    const auto record = [&] { return gpumem_event_record(event, stream); };
    const std::vector<std::pair<std::string, std::function<gpumem_status_t()>>> waits{
        {"stream wait", [&] { return gpumem_stream_wait(stream, forever); }},
        {"timed stream wait", [&] { return gpumem_stream_wait(stream, forever - 1); }},
        {"context wait", [&] { return gpumem_context_wait(work.context, forever); }},
        {"timed context wait", [&] { return gpumem_context_wait(work.context, forever / 2); }},
        {"event wait", [&] { return record() != 0 ? -1 : gpumem_event_wait(event, forever); }},
        {"event free", [&] { return record() != 0 ? -1 : event.free(); }},
        {"module free", [&] { return work.module.free(); }},
        {"context free", [&] { return work.context.free(); }},
        {"stream free", [&] { return stream.free(); }}};
    std::uint32_t round = 0;
    for (const auto &wait : waits) {
        CAPTURE(wait.first);
        word.set_slowly(stream, ++round);
        CHECK_OK(wait.second());
        CHECK(word.get() == round);
    }
    word.set_slowly(nullptr, ++round);
    CHECK_OK(work.kernels.at("set_words").free());
    CHECK(word.get() == round);
}

TEST_CASE("a stream's wait covers another library's work on it") {
    const Workspace work;
    const PrimaryContext current;
    const RawMemory memory(4, 0, GPUMEM_MEMORY_PINNED);
    const Stream stream = make_stream(work.context);
    REQUIRE_OK(gpumem_stream_wait(stream, forever));
    REQUIRE_CUDA(cuda().cuMemsetD32Async(device_pointer(memory.at()), 7, 1, raw_stream_of(stream)));
    REQUIRE_OK(gpumem_stream_wait(stream, forever));
    CHECK(*static_cast<std::uint32_t *>(memory.at()) == 7);
}

TEST_CASE("a context's wait covers a stream that was freed without waiting") {
    const Workspace work;
    const UntrackedWord word(work);
    Stream stream = make_stream(work.context);
    word.set_slowly(stream, 1);
    CHECK_OK(gpumem_stream_free_async(stream.release()));
    REQUIRE_OK(gpumem_context_wait(work.context, forever - 1));
    CHECK(word.get() == 1);
}

TEST_CASE("a stream can wait for an event's latest record") {
    const Workspace work;
    const UntrackedWord word(work);
    const Stream producer = make_stream(work.context);
    const Stream consumer = make_stream(work.context);
    Event event = make_event(work.context);
    REQUIRE_OK(gpumem_event_record(event, consumer));
    word.set_slowly(producer, 1);
    REQUIRE_OK(gpumem_event_record(event, producer));
    REQUIRE_OK(gpumem_stream_wait_event(consumer, event));
    CHECK_OK(gpumem_event_free_async(event.release()));
    word.increment(consumer);
    REQUIRE_OK(gpumem_stream_wait(consumer, forever));
    CHECK(word.get() == 2);
}

TEST_CASE("an event that was never recorded counts as done") {
    const Context context = make_context();
    const Stream stream = make_stream(context);
    const Event event = make_event(context);
    CHECK(is_done(event));
    CHECK_OK(gpumem_event_wait(event, 0));
    CHECK_OK(gpumem_stream_wait_event(stream, event));
    CHECK_OK(gpumem_stream_wait(stream, forever));
}

TEST_CASE("elapsed time is in seconds, and needs two recorded timing events") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    const Event start = make_event(work.context, GPUMEM_EVENT_TIMING);
    const Event end = make_event(work.context, GPUMEM_EVENT_TIMING);
    const Event untimed = make_event(work.context);
    double seconds = 0;
    REQUIRE_OK(gpumem_event_record(start, stream));
    CHECK_ERROR(gpumem_event_get_elapsed(start, end, &seconds), GPUMEM_ERROR_INVALID_STATE,
                "record");

    REQUIRE_OK(launch(work.kernel("spin"), stream, {value(50 * millisecond)}));
    REQUIRE_OK(gpumem_event_record(end, stream));
    REQUIRE_OK(gpumem_event_record(untimed, stream));
    CHECK_ERROR(gpumem_event_get_elapsed(start, untimed, &seconds), GPUMEM_ERROR_INVALID_STATE,
                "timing");
    REQUIRE_OK(gpumem_event_get_elapsed(start, end, &seconds));
    // These bounds check the unit and no speed: in milliseconds the figure would be 50 or more.
    CHECK(seconds > 0.04);
    CHECK(seconds < 40);
}

TEST_CASE("every wait can poll or time out, and that changes nothing") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    const Event event = make_event(work.context);
    const Buffer buffer = work.filled(1);
    const Buffer source = work.filled(2);
    Gate gate(work, stream);
    work.copy_words(stream, buffer, source);
    REQUIRE_OK(gpumem_event_record(event, stream));

    for (const std::uint64_t timeout : {std::uint64_t{0}, 10 * millisecond}) {
        CAPTURE(timeout);
        CHECK_ERROR(gpumem_buffer_wait(buffer, timeout), GPUMEM_ERROR_TIMEOUT);
        CHECK_ERROR(gpumem_buffer_wait(source, timeout), GPUMEM_ERROR_TIMEOUT);
        CHECK_ERROR(gpumem_stream_wait(stream, timeout), GPUMEM_ERROR_TIMEOUT);
        CHECK_ERROR(gpumem_event_wait(event, timeout), GPUMEM_ERROR_TIMEOUT);
        CHECK_ERROR(gpumem_context_wait(work.context, timeout), GPUMEM_ERROR_TIMEOUT);
    }
    CHECK(!is_done(event));
    CHECK_OK(gpumem_context_status(work.context));
    CHECK(gate.held());

    gate.open();
    CHECK_OK(gpumem_buffer_wait(buffer, 10'000 * millisecond));
    CHECK(runs(buffer) == Words{2});
    CHECK_OK(gpumem_stream_wait(stream, forever));
    CHECK(is_done(event));
    CHECK_OK(gpumem_buffer_wait(buffer, 0));
    CHECK_OK(gpumem_stream_wait(stream, 0));
    CHECK_OK(gpumem_event_wait(event, 0));
}

TEST_CASE("no asynchronous free waits, and the queued work still runs") {
    // The context ends in the background, where a driver release could stall the next test.
    isolated([] {
        const Workspace keeper;
        const Buffer result = keeper.filled(0);
        Workspace work;
        Stream stream = make_stream(work.context);
        Event event = make_event(work.context);
        Buffer source = work.filled(7);
        Gate gate(keeper, stream);
        work.copy_words(stream, result, source);
        REQUIRE_OK(gpumem_event_record(event, stream));

        CHECK_OK(gpumem_buffer_free_async(source.release()));
        CHECK_OK(gpumem_event_free_async(event.release()));
        CHECK_OK(gpumem_stream_free_async(stream.release()));
        for (auto &[name, kernel] : work.kernels) {
            CHECK_OK(gpumem_kernel_free_async(kernel.release()));
        }
        CHECK_OK(gpumem_module_free_async(work.module.release()));
        CHECK_OK(gpumem_context_free_async(work.context.release()));
        CHECK(gate.held());
        gate.open();
        CHECK(runs(result) == Words{7});
    });
}

TEST_CASE("a thread that waits holds up no other thread") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    const Buffer buffer = work.filled(0);
    const Buffer other = work.filled(0);
    const Buffer low = make_slice(buffer, 0, KiB);
    const Buffer high = make_slice(buffer, KiB, KiB);
    Gate gate(work, stream);
    work.set_words(stream, low, 1);
    std::uint32_t word = 0;
    auto reader =
        std::async(std::launch::async, [&] { return gpumem_buffer_read(low, 0, &word, 4); });
    auto waiter =
        std::async(std::launch::async, [&] { return gpumem_stream_wait(stream, forever); });
    CHECK(reader.wait_for(std::chrono::milliseconds(30)) == std::future_status::timeout);

    work.set_words(stream, other, 1);
    work.set_words(nullptr, high, 2);
    CHECK_OK(gpumem_buffer_wait(high, forever));
    CHECK_OK(make_buffer(work.context, KiB, GPUMEM_MEMORY_DEVICE, stream).free());
    CHECK(gate.held());
    gate.open();
    CHECK_OK(reader.get());
    CHECK_OK(waiter.get());
    CHECK(word == 1);
}

TEST_CASE("a stream's callbacks run once each, in order, after its work") {
    const Workspace work;
    const UntrackedWord word(work);
    Stream stream = make_stream(work.context);
    Words seen;
    CallbackLog first([&] { seen.push_back(word.get()); });
    CallbackLog second([&] { seen.push_back(2); });
    CallbackLog third([&] { seen.push_back(3); });
    Gate gate(work, stream);
    word.set_slowly(stream, 1);
    for (CallbackLog *log : {&first, &second, &third}) {
        REQUIRE_OK(gpumem_stream_add_callback(stream, CallbackLog::record, log));
    }
    CHECK_OK(gpumem_stream_free_async(stream.release()));
    CHECK(first.so_far().empty());
    gate.open();
    REQUIRE(third.wait_for(1) == Statuses{GPUMEM_SUCCESS});
    CHECK(seen == Words{1, 2, 3});
}

TEST_CASE("a callback is not held up by one that waits on a busy stream") {
    const Workspace work;
    const Stream busy = make_stream(work.context);
    const Stream idle = make_stream(work.context);
    CallbackLog held;
    CallbackLog prompt;
    Gate gate(work, busy);
    REQUIRE_OK(gpumem_stream_add_callback(busy, CallbackLog::record, &held));
    REQUIRE_OK(gpumem_stream_add_callback(idle, CallbackLog::record, &prompt));
    CHECK(prompt.wait_for(1) == Statuses{GPUMEM_SUCCESS});
    CHECK(gate.held());
    gate.open();
    CHECK(held.wait_for(1) == Statuses{GPUMEM_SUCCESS});
}

TEST_CASE("a callback may call CUDA and gpumem, and free the last handles") {
    const PrimaryContext primary;
    Context context = make_context();
    Stream stream = make_stream(context);
    std::promise<void> handed_over;
    CUcontext current = nullptr;
    Statuses statuses;
    CallbackLog log([&] {
        handed_over.get_future().wait();
        cuda().cuCtxGetCurrent(&current);
        Buffer buffer;
        statuses = {gpumem_buffer_from_host(context, "abc", 3, nullptr, buffer.out()),
                    gpumem_stream_wait(stream, forever), buffer.free(), stream.free(),
                    context.free()};
    });
    REQUIRE_OK(gpumem_stream_add_callback(stream, CallbackLog::record, &log));
    handed_over.set_value();
    REQUIRE(log.wait_for(1) == Statuses{GPUMEM_SUCCESS});
    CHECK(current == current_context());
    CHECK(statuses == Statuses(5, GPUMEM_SUCCESS));
}

TEST_CASE("a callback that throws becomes a deferred error, and later ones still run") {
    const Context context = make_context();
    const Stream stream = make_stream(context);
    take_deferred_errors();
    CallbackLog thrower([] { throw std::runtime_error("out of luck"); });
    CallbackLog next;
    REQUIRE_OK(gpumem_stream_add_callback(stream, CallbackLog::record, &thrower));
    REQUIRE_OK(gpumem_stream_add_callback(stream, CallbackLog::record, &next));
    REQUIRE(next.wait_for(1) == Statuses{GPUMEM_SUCCESS});
    const std::vector<DeferredError> errors = take_deferred_errors();
    REQUIRE(errors.size() == 1);
    CHECK_STATUS(errors[0].status, GPUMEM_ERROR_INTERNAL);
}
