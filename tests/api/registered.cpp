// Ordinary host memory that is pinned where it lies.
#include "support/callback_log.h"
#include "support/catch.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"
#include "support/workspace.h"

#include <sys/mman.h>

#include <atomic>

using namespace gpumem::testing;

namespace {

gpumem_status_t try_to_register(gpumem_context_t context, void *address, std::size_t size,
                                Buffer &buffer, CallbackLog *log = nullptr,
                                std::uint32_t flags = 0) {
    auto options = sized<gpumem_foreign_options_t>();
    options.flags = flags;
    return gpumem_buffer_register(context, address, size, &options,
                                  log != nullptr ? CallbackLog::record : nullptr, log,
                                  buffer.out());
}

Buffer register_words(gpumem_context_t context, Words &words, CallbackLog *log = nullptr) {
    Buffer buffer;
    REQUIRE_OK(try_to_register(context, words.data(), words.size() * 4, buffer, log));
    return buffer;
}

// Only what the driver knows can be borrowed. It does not assert, so a callback may ask.
bool is_pinned(gpumem_context_t context, void *address) {
    gpumem_buffer_t borrowed = nullptr;
    const gpumem_status_t status = gpumem_buffer_borrow(context, address, 1, nullptr, &borrowed);
    gpumem_buffer_free_async(borrowed);
    return status == GPUMEM_SUCCESS;
}

} // namespace

TEST_CASE("registered memory is a pinned buffer at the same address") {
    const Context context = make_context();
    for (const std::size_t size : {std::size_t{1}, 4 * KiB + 1, MiB + 3}) {
        CAPTURE(size);
        Bytes host(size + 6, 9);
        Buffer buffer;
        REQUIRE_OK(try_to_register(context, &host[3], size, buffer));
        CHECK(info_of(buffer).kind == GPUMEM_MEMORY_PINNED);
        CHECK(info_of(buffer).ownership == GPUMEM_OWNERSHIP_REGISTERED);
        CHECK(address_of(buffer) == &host[3]);

        Bytes data = noise(size);
        const Buffer device = make_buffer(context, size);
        REQUIRE_OK(gpumem_buffer_write(buffer, 0, data.data(), size));
        REQUIRE_OK(gpumem_buffer_copy(device, buffer));
        CHECK_BYTES(bytes_of(device), data);

        data = noise(size, 2);
        REQUIRE_OK(gpumem_buffer_write(device, 0, data.data(), size));
        REQUIRE_OK(gpumem_buffer_copy(buffer, device));
        CHECK_BYTES(bytes_of(buffer), data);
        CHECK_OK(buffer.free());
        data.insert(data.begin(), 3, 9);
        data.insert(data.end(), 3, 9);
        CHECK_BYTES(host, data);
        CHECK_FALSE(is_pinned(context, &host[3]));
    }
}

TEST_CASE("a download into registered memory does not wait, and kernels use it in order") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    const Stream other = make_stream(work.context);
    Words host(64 * KiB, 0);
    const Buffer buffer = register_words(work.context, host);
    const Buffer device = work.filled(5, GPUMEM_MEMORY_DEVICE, host.size() * 4);

    Gate gate(work, stream);
    REQUIRE_OK(gpumem_buffer_copy_async(buffer, device, stream));
    work.increment_words(other, buffer);
    CHECK(runs(host) == Words{0});
    // After the read, so that the simulator's lock shows a race detector that it came first.
    CHECK_STATUS(gpumem_buffer_wait(buffer, 0), GPUMEM_ERROR_TIMEOUT);
    CHECK(gate.held());
    gate.open();
    REQUIRE_OK(gpumem_buffer_wait(buffer, GPUMEM_WAIT_FOREVER));
    CHECK(runs(host) == Words{6});
}

TEST_CASE("memory can be registered again straight after either kind of free") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    const Context second_context = make_context();
    for (const bool in_turns : {false, true}) {
        CAPTURE(in_turns);
        Words host(KiB, 0);
        for (int round = 0; round < 6; ++round) {
            CAPTURE(round);
            Buffer buffer;
            CHECK_OK(try_to_register(in_turns && round % 2 == 1 ? second_context : work.context,
                                     host.data(), 4 * KiB, buffer));
            if (buffer == nullptr) {
                break;
            }
            work.slow_down(stream);
            work.increment_words(stream, buffer);
            CHECK_OK(round % 3 == 2 ? buffer.free() : gpumem_buffer_free_async(buffer.release()));
        }
        REQUIRE_OK(gpumem_context_wait(work.context, GPUMEM_WAIT_FOREVER));
        REQUIRE_OK(gpumem_context_wait(second_context, GPUMEM_WAIT_FOREVER));
        CHECK(runs(host) == Words{6});
    }
}

TEST_CASE("two arrays on one page are registered and freed apart") {
    const Workspace work;
    alignas(4096) static std::array<std::uint32_t, 1024> page;
    Buffer first;
    Buffer second;
    REQUIRE_OK(try_to_register(work.context, &page[1], 40, first));
    REQUIRE_OK(try_to_register(work.context, &page[11], 400, second));
    work.set_words(nullptr, first, 1);
    work.set_words(nullptr, second, 2);
    CHECK_OK(first.free());
    work.increment_words(nullptr, second);
    CHECK_OK(second.free());
    CHECK(runs(Words(page.begin(), page.end())) == Words{0, 1, 3, 0});
}

TEST_CASE("bytes that are registered already are refused, and can be borrowed") {
    const Workspace work;
    Words host(4 * KiB, 0);
    CallbackLog refused;
    Buffer middle;
    Buffer again;
    REQUIRE_OK(try_to_register(work.context, &host[KiB], 4 * KiB, middle));
    for (const auto &[start, words] :
         {std::pair{KiB, KiB}, {KiB + 1, 1}, {0, KiB + 1}, {2 * KiB - 1, KiB}, {0, 4 * KiB}}) {
        CHECK_ERROR(try_to_register(work.context, &host[start], words * 4, again, &refused),
                    GPUMEM_ERROR_INVALID_STATE, "regist");
        CHECK(again == nullptr);
    }
    const Stream stream = make_stream(work.context);
    work.slow_down(stream);
    work.set_words(stream, middle, 4);
    CHECK(runs(borrow(work.context, &host[KiB + 8], 64)) == Words{4});
    CHECK_OK(middle.free());
    CHECK(refused.so_far().empty());
}

TEST_CASE("a pinned buffer's memory is refused as pinned already") {
    const Context context = make_context();
    const Buffer pinned = make_buffer(context, 4 * KiB, GPUMEM_MEMORY_PINNED);
    Buffer again;
    CHECK_STATUS(try_to_register(context, address_of(pinned), 4 * KiB, again),
                 GPUMEM_ERROR_INVALID_STATE);
}

TEST_CASE("an empty range can be registered, and NULL or an overflowing one cannot") {
    const Context context = make_context();
    CallbackLog log;
    Buffer buffer;
    std::uint32_t word = 0;
    CHECK_STATUS(try_to_register(context, nullptr, 4, buffer, &log), GPUMEM_ERROR_INVALID_ARGUMENT);
    CHECK_STATUS(try_to_register(context, &word, SIZE_MAX, buffer, &log),
                 GPUMEM_ERROR_OUT_OF_RANGE);
    REQUIRE_OK(try_to_register(context, nullptr, 0, buffer, &log));
    CHECK(info_of(buffer).size == 0);
    CHECK_OK(buffer.free());
    CHECK(log.so_far() == Statuses{GPUMEM_SUCCESS});
}

TEST_CASE("memory that is mapped for reading is registered only as read-only") {
    const Workspace work;
    const std::size_t size = 64 * KiB;
    void *pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED);
    const auto unmap = [](void *address) { munmap(address, size); };
    const std::unique_ptr<void, decltype(unmap)> mapping(pages, unmap);
    std::fill_n(static_cast<std::uint32_t *>(pages), size / 4, 8);
    REQUIRE(mprotect(pages, size, PROT_READ) == 0);

    Buffer buffer;
    CHECK_STATUS(try_to_register(work.context, pages, size, buffer), GPUMEM_ERROR_INVALID_ARGUMENT);
    std::int32_t supported = 0;
    REQUIRE_OK(gpumem_device_get_attribute(0, CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED,
                                           &supported));
    CHECK_STATUS(
        try_to_register(work.context, pages, size, buffer, nullptr, GPUMEM_BUFFER_READ_ONLY),
        supported != 0 ? GPUMEM_SUCCESS : GPUMEM_ERROR_UNSUPPORTED);
    SKIP_UNLESS(buffer != nullptr, "the device cannot register read-only memory");

    const Buffer device = make_buffer(work.context, size);
    work.copy_words(nullptr, device, buffer);
    CHECK(runs(device) == Words{8});
    CHECK_STATUS(gpumem_buffer_write(buffer, 0, "x", 1), GPUMEM_ERROR_READ_ONLY);
    CHECK_STATUS(gpumem_buffer_copy(buffer, device), GPUMEM_ERROR_READ_ONLY);
}

TEST_CASE("the release of registered memory runs once, after its work and its unregistering") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    for (const bool blocking : {true, false}) {
        CAPTURE(blocking);
        Words host(KiB, 0);
        std::atomic<bool> was_early = false;
        CallbackLog log(
            [&] { was_early = is_pinned(work.context, host.data()) || host.back() != 1; });
        Buffer buffer = register_words(work.context, host, &log);
        CHECK(is_pinned(work.context, host.data()));
        Gate gate(work, stream);
        work.increment_words(stream, buffer);
        if (blocking) {
            gate.open();
            CHECK_OK(buffer.free());
            CHECK(log.so_far().size() == 1);
        } else {
            CHECK_OK(gpumem_buffer_free_async(buffer.release()));
            CHECK_STATUS(gpumem_context_wait(work.context, millisecond), GPUMEM_ERROR_TIMEOUT);
            CHECK(log.so_far().empty());
            CHECK(gate.held());
            gate.open();
        }
        CHECK_OK(gpumem_context_wait(work.context, GPUMEM_WAIT_FOREVER));
        CHECK_FALSE(is_pinned(work.context, host.data()));
        CHECK(log.wait_for(1) == Statuses{GPUMEM_SUCCESS});
        CHECK_FALSE(was_early);
    }
}

TEST_CASE("the blocking free of the last slice unregisters, though other bytes still have work") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    Words host(2 * KiB, 0);
    CallbackLog log;
    Buffer buffer = register_words(work.context, host, &log);
    Buffer idle_half = make_slice(buffer, 0, 4 * KiB);
    Buffer busy_half = make_slice(buffer, 4 * KiB, 4 * KiB);
    work.slow_down(stream);
    work.increment_words(stream, busy_half);
    CHECK_OK(gpumem_buffer_free_async(buffer.release()));
    CHECK_OK(gpumem_buffer_free_async(busy_half.release()));
    CHECK(is_pinned(work.context, host.data()));

    CHECK_OK(idle_half.free());
    CHECK(runs(host) == Words{0, 1});
    CHECK_FALSE(is_pinned(work.context, host.data()));
    CHECK(log.wait_for(1) == Statuses{GPUMEM_SUCCESS});
}

TEST_CASE("after a fault, registered memory is released once, with the fault") {
    isolated([] {
        constexpr gpumem_status_t faulted = GPUMEM_ERROR_DEVICE_FAULT;
        const Workspace work;
        std::array<Words, 3> hosts{Words(KiB), Words(KiB), Words(KiB)};
        std::array<CallbackLog, 3> logs;
        Buffer first = register_words(work.context, hosts[0], logs.data());
        Buffer second = register_words(work.context, hosts[1], &logs[1]);
        work.fault(nullptr, first);
        CHECK_STATUS(first.free(), faulted);
        CHECK_STATUS(gpumem_buffer_free_async(second.release()), faulted);
        CHECK_STATUS(try_to_register(work.context, hosts[2].data(), KiB, first, &logs[2]), faulted);
        CHECK(logs[1].wait_for(1) == Statuses{faulted});
        CHECK(logs[0].so_far() == Statuses{faulted});
        CHECK(logs[2].so_far().empty());
    });
}

TEST_CASE("a registration that fails leaves the memory unpinned, and never releases it") {
    NEEDS_SIMULATOR();
    isolated([] {
        const Context context = make_context();
        Words host(KiB);
        CallbackLog log;
        Buffer buffer;
        REQUIRE(simulator().fail_call("cuMemHostRegister", 1, CUDA_ERROR_OUT_OF_MEMORY, 0) == 0);
        CHECK_STATUS(try_to_register(context, host.data(), KiB, buffer, &log),
                     GPUMEM_ERROR_OUT_OF_HOST_MEMORY);
        REQUIRE(simulator().fail_call("cuMemGetAddressRange", 1, CUDA_ERROR_UNKNOWN, 0) == 0);
        CHECK_STATUS(try_to_register(context, host.data(), KiB, buffer, &log), GPUMEM_ERROR_DRIVER);
        CHECK_FALSE(is_pinned(context, host.data()));
        CHECK(log.so_far().empty());
    });
    isolated({"GPUMEM_SIM_HIDE=cuMemHostRegister"}, [] {
        Words host(KiB);
        Buffer buffer;
        CHECK_ERROR(try_to_register(make_context(), host.data(), KiB, buffer),
                    GPUMEM_ERROR_UNSUPPORTED, "cuMemHostRegister");
    });
}
