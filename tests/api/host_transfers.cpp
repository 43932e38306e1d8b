// Large copies between buffers and ordinary host memory.
#include "api/long_noise.h"
#include "api/transfer_rig.h"
#include "support/catch.h"
#include "support/folded_memory.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"
#include "support/workspace.h"

#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>

using namespace gpumem::testing;

namespace {

constexpr std::size_t upload_backlog = 64 * MiB;

bool all_bytes_are(const std::uint8_t *bytes, std::size_t size, std::uint8_t byte) {
    return size == 0 || (bytes[0] == byte && std::memcmp(bytes, bytes + 1, size - 1) == 0);
}

// Sends `size` bytes up and down at odd addresses, with guard bytes around both destinations.
void check_guarded_trip(gpumem_buffer_t buffer, const std::uint8_t *source, std::size_t size,
                        Bytes &landing, bool asynchronous) {
    constexpr std::uint8_t guard = 0xA5;
    const std::size_t offset = 64 + size % 61;
    const std::size_t host_offset = 64 + size % 59;
    const std::size_t tail = 256;
    CAPTURE(size, asynchronous);
    REQUIRE_OK(gpumem_buffer_fill(buffer, 0, offset + size + tail, &guard, 1));
    REQUIRE_OK(asynchronous ? gpumem_buffer_write_async(buffer, offset, source, size, nullptr)
                            : gpumem_buffer_write(buffer, offset, source, size));

    std::memset(landing.data(), guard / 2, host_offset + size + tail);
    REQUIRE_OK(gpumem_buffer_read(buffer, offset, &landing[host_offset], size));
    CHECK(std::memcmp(&landing[host_offset], source, size) == 0);
    CHECK(all_bytes_are(landing.data(), host_offset, guard / 2));
    CHECK(all_bytes_are(&landing[host_offset + size], tail, guard / 2));
    CHECK_BYTES(bytes_of(make_slice(buffer, 0, offset)), Bytes(offset, guard));
    CHECK_BYTES(bytes_of(make_slice(buffer, offset + size, tail)), Bytes(tail, guard));
}

// Whether the transfer got as far as the call that fails.
bool check_failing_transfer(Transfer transfer, const char *entry_point, std::uint64_t nth,
                            CUresult code, const Bytes &data) {
    CAPTURE(transfer, entry_point, nth);
    const bool is_fault = code == CUDA_ERROR_ILLEGAL_ADDRESS;
    REQUIRE(simulator().reset(nullptr) == 0);
    const Context context = make_context();
    const Buffer buffer = make_buffer(context, data.size());
    Bytes host = data;

    const std::uint64_t calls_before = simulator().call_count(entry_point);
    REQUIRE(simulator().fail_call(entry_point, nth, code, 0) == 0);
    const gpumem_status_t status = run_transfer(transfer, buffer, host);
    const bool reached = simulator().call_count(entry_point) - calls_before >= nth;
    REQUIRE(simulator().fail_call(entry_point, 0, 0, 0) == 0);

    const gpumem_status_t failure = is_fault ? GPUMEM_ERROR_DEVICE_FAULT : GPUMEM_ERROR_DRIVER;
    if (reached && !is_fault && status == GPUMEM_SUCCESS) { // It found a way round.
        CHECK_BYTES(bytes_of(buffer), host);
    } else {
        CHECK_STATUS(status, reached ? failure : GPUMEM_SUCCESS);
    }
    if (reached && !is_fault) {
        // Nothing that the failed transfer left queued may land on top of later work.
        const Stream stream = make_stream(context);
        const std::uint8_t later = 7;
        REQUIRE_OK(gpumem_buffer_fill_async(buffer, 0, data.size(), &later, 1, stream));
        REQUIRE_OK(gpumem_buffer_read(buffer, 0, host.data(), host.size()));
        CHECK(all_bytes_are(host.data(), host.size(), later));
    }
    CHECK_STATUS(gpumem_context_trim(context, 0), reached && is_fault ? failure : GPUMEM_SUCCESS);
    if (!is_fault || !on_slabs()) {
        CHECK(simulator().counts().pinned_bytes == 0);
    }
    return reached;
}

// Each try is slow at this size, and neighbouring calls are alike, so it fails every fifth.
void fail_calls_of_a_wrapping_transfer(CUresult code) {
    const Bytes data = long_noise(past_the_ring);
    for (const Transfer transfer : {Transfer::write, Transfer::read}) {
        for (const char *entry_point : {"cuMemcpyAsync", "cuEventRecord", "cuEventQuery"}) {
            std::uint64_t nth = 1;
            while (nth <= 21 && check_failing_transfer(transfer, entry_point, nth, code, data)) {
                CHECK(simulator().live_resources() == "");
                nth += 5;
            }
            CHECK(nth > 1);
        }
    }
}

void fail_each_call_of_a_transfer(CUresult code) {
    // Several batches, and in a plain build two steps of an asynchronous upload.
    const Bytes data = long_noise(is_sanitized ? MiB + 300 * KiB : 5 * MiB);
    // Polls are countless, and later ones are like the first.
    const std::uint64_t most_calls = is_sanitized ? 2 : 24;
    for (const Transfer transfer : {Transfer::write, Transfer::read, Transfer::write_async}) {
        for (const std::string entry_point :
             {"cuMemcpyAsync", "cuEventRecord", "cuEventQuery", "cuEventSynchronize",
              "cuStreamSynchronize", on_slabs() ? "cuMemHostAlloc" : "cuMemCreate"}) {
            const std::uint64_t last = entry_point == "cuEventQuery" ? 3 : most_calls;
            std::uint64_t nth = 1;
            while (nth <= last &&
                   check_failing_transfer(transfer, entry_point.c_str(), nth, code, data)) {
                CHECK(simulator().live_resources() == "");
                ++nth;
            }
            CHECK((nth > 1 || entry_point != "cuMemcpyAsync"));
        }
    }
}

} // namespace

TEST_CASE(
    "odd sizes at odd addresses arrive whole around every threshold, and touch nothing else") {
    const Context context = make_context();
    const std::size_t room = 2 * ring_size + MiB;
    const Bytes data = long_noise(room);
    Bytes landing(room);
    std::size_t shift = 0; // so that what an earlier trip left in the staging is never right
    for (const std::uint32_t kind : memory_kinds) {
        CAPTURE(kind);
        const Buffer buffer = make_buffer(context, room, kind);
        const auto check = [&](std::size_t size, bool asynchronous) {
            check_guarded_trip(buffer, &data[++shift], size, landing, asynchronous);
        };
        for (const std::size_t edge : {128 * KiB, 512 * KiB, 640 * KiB, MiB, 2 * MiB, 4 * MiB}) {
            for (const std::size_t size : {edge - 1, edge, edge + 1}) {
                check(size, false);
                check(size, true);
            }
        }
        check(past_the_ring + 1, true);
        check(ring_size + 1, false);
        if (kind == GPUMEM_MEMORY_DEVICE) {
            for (const std::size_t size : {ring_size - 1, ring_size, ring_size + 128 * KiB + 1,
                                           2 * ring_size, 2 * ring_size + 300 * KiB + 7}) {
                check(size, false);
            }
        }
    }
}

TEST_CASE("host memory that is only partly registered is copied whole") {
    const Context context = make_context();
    for (const std::size_t size : {8 * KiB, 3 * MiB}) {
        const std::size_t third = size / 3;
        const std::vector<std::vector<std::size_t>> layouts{{0}, {1}, {2}, {0, 1}, {0, 1, 2}};
        unsigned seed = 0;
        for (const std::vector<std::size_t> &registered_thirds : layouts) {
            CAPTURE(size, registered_thirds);
            const Bytes data = long_noise(3 * third, ++seed);
            Bytes host = data;
            std::array<Buffer, 3> pins;
            for (const std::size_t index : registered_thirds) {
                REQUIRE_OK(gpumem_buffer_register(context, &host[index * third], third, nullptr,
                                                  nullptr, nullptr, pins.at(index).out()));
            }
            const Buffer buffer = make_buffer(context, host);
            std::memset(host.data(), 0, host.size());
            REQUIRE_OK(gpumem_buffer_read(buffer, 0, host.data(), host.size()));
            CHECK_BYTES(host, data);
        }
    }
}

TEST_CASE("a large copy comes after earlier kernels and before later ones") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    const Stream other = make_stream(work.context);
    const std::size_t size = 5 * MiB;
    const Bytes twos(size, 2);
    for (const std::uint32_t kind : memory_kinds) {
        for (const bool asynchronous : {false, true}) {
            CAPTURE(kind, asynchronous);
            const Buffer buffer = work.filled(0, kind, size);
            const Buffer before = make_buffer(work.context, size);
            const Buffer after = make_buffer(work.context, size);
            work.slow_down(stream);
            work.set_words(stream, buffer, 0x01010101);
            work.copy_words(stream, before, buffer);
            REQUIRE_OK(asynchronous ? gpumem_buffer_write_async(buffer, 0, twos.data(), size, other)
                                    : gpumem_buffer_write(buffer, 0, twos.data(), size));
            work.copy_words(nullptr, after, buffer);
            CHECK_BYTES(bytes_of(after), twos);
            CHECK_BYTES(bytes_of(before), Bytes(size, 1));

            work.slow_down(stream);
            work.set_words(stream, buffer, 0x03030303);
            CHECK_BYTES(bytes_of(buffer), Bytes(size, 3));
        }
    }
}

TEST_CASE("a write and a read of over 4 GiB put every part in its place") {
    SKIP_UNLESS(!is_sanitized, "takes too much memory and time under a sanitizer");
    const std::size_t size = 4 * GiB + 3 * MiB + 5;
    const std::vector<std::size_t> places{0, 2 * GiB - 100, 3 * GiB + 1, 4 * GiB - 100, size - KiB};
    const Context context = make_context();
    const FoldedMemory host(FoldedMemory::Side::host, size, places, KiB);
    const FoldedMemory device(FoldedMemory::Side::device, size, places, KiB);
    const Buffer buffer = borrow(context, device.at(0), size);
    unsigned seed = 0;
    for (const std::size_t place : places) {
        std::memcpy(host.at(place), noise(KiB, ++seed).data(), KiB);
    }
    REQUIRE_OK(gpumem_buffer_write(buffer, 0, host.at(0), size));

    seed = 0;
    for (const std::size_t place : places) {
        CHECK_BYTES(bytes_of(make_slice(buffer, place, KiB)), noise(KiB, ++seed));
        std::memset(host.at(place), 0, KiB);
    }
    REQUIRE_OK(gpumem_buffer_read(buffer, 0, host.at(0), size));
    seed = 0;
    for (const std::size_t place : places) {
        CHECK_BYTES(Bytes(host.at(place), host.at(place + KiB)), noise(KiB, ++seed));
    }
}

TEST_CASE("64 MiB of asynchronous uploads are taken at once behind a blocked stream") {
    const Workspace work;
    const Stream stream = make_stream(work.context);
    const Bytes data = long_noise(upload_backlog);
    for (const std::uint32_t kind : memory_kinds) {
        CAPTURE(kind);
        const Buffer buffer = make_buffer(work.context, data.size(), kind);
        Bytes source = data;
        const std::size_t first = 9 * MiB + 1;
        Gate gate(work, stream);
        REQUIRE_OK(gpumem_buffer_write_async(buffer, 0, source.data(), first, stream));
        REQUIRE_OK(
            gpumem_buffer_write_async(buffer, first, &source[first], data.size() - first, stream));
        std::memset(source.data(), 0, source.size());
        CHECK(gate.held());
        gate.open();
        CHECK_BYTES(bytes_of(buffer), data);
    }
}

TEST_CASE("a longer asynchronous upload waits with bounded staging, and holds up no other stream") {
    const Workspace work;
    const Stream blocked = make_stream(work.context);
    const Stream other = make_stream(work.context);
    const Bytes data = long_noise(2 * upload_backlog + 1);
    const Buffer buffer = make_buffer(work.context, data.size());
    const Buffer beside = make_buffer(work.context, 5 * MiB);
    const auto pinned_bytes = [] { return on_simulator() ? simulator().counts().pinned_bytes : 0; };

    Gate gate(work, blocked);
    const std::uint64_t pinned_before = pinned_bytes();
    REQUIRE_OK(gpumem_buffer_write_async(buffer, 0, data.data(), upload_backlog, blocked));
    std::atomic<gpumem_status_t> status = -1;
    std::thread uploader([&] {
        status = gpumem_buffer_write_async(buffer, upload_backlog, &data[upload_backlog],
                                           data.size() - upload_backlog, blocked);
    });
    CHECK_OK(gpumem_buffer_write_async(beside, 0, &data[1], 5 * MiB, other));
    Bytes back(5 * MiB);
    // In pieces too small to be staged, so that only the uploads pin memory.
    for (std::size_t offset = 0; offset < back.size(); offset += 64 * KiB) {
        CHECK_OK(gpumem_buffer_read(beside, offset, &back[offset], 64 * KiB));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100)); // a chance to run ahead
    CHECK(status == -1);
    CHECK(gate.held());
    gate.open();
    uploader.join();

    CHECK_OK(status);
    CHECK(pinned_bytes() - pinned_before < upload_backlog * 3 / 2);
    CHECK(std::memcmp(back.data(), &data[1], back.size()) == 0);
    CHECK_BYTES(bytes_of(buffer), data);
}

TEST_CASE("a failed driver call at any point of a transfer is reported, and leaks no staging") {
    NEEDS_SIMULATOR();
    NEEDS_WORKERS();
    isolated([] { fail_each_call_of_a_transfer(CUDA_ERROR_UNKNOWN); });
}

TEST_CASE("a fault at any point of a transfer is reported, and leaks no staging") {
    NEEDS_SIMULATOR();
    NEEDS_WORKERS();
    isolated([] { fail_each_call_of_a_transfer(CUDA_ERROR_ILLEGAL_ADDRESS); });
}

TEST_CASE("an error or a fault in a transfer that wraps round the ring leaks no staging") {
    NEEDS_SIMULATOR();
    NEEDS_WORKERS();
    SKIP_UNLESS(!is_sanitized, "takes too long under a sanitizer");
    isolated([] { fail_calls_of_a_wrapping_transfer(CUDA_ERROR_UNKNOWN); });
    isolated([] { fail_calls_of_a_wrapping_transfer(CUDA_ERROR_ILLEGAL_ADDRESS); });
}
