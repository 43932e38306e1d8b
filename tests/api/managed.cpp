// Prefetches and advice for managed memory, as the driver then reports them.
#include "support/catch.h"
#include "support/handle_types.h"
#include "support/process.h"
#include "support/raw_driver.h"
#include "support/simulator.h"
#include "support/workspace.h"

#include <algorithm>

using namespace gpumem::testing;

namespace {

constexpr std::uint32_t managed_kind = GPUMEM_MEMORY_MANAGED;
constexpr std::int32_t host = GPUMEM_LOCATION_HOST;

std::string place_name(int location) {
    return location == CU_DEVICE_CPU ? "host" : std::to_string(location);
}

std::vector<int> ask_driver(gpumem_buffer_t buffer, CUmem_range_attribute attribute,
                            std::size_t most = 1) {
    const PrimaryContext library;
    std::vector<int> values(most);
    REQUIRE_CUDA(cuda().cuMemRangeGetAttribute(values.data(), most * sizeof(int), attribute,
                                               device_pointer(address_of(buffer)),
                                               info_of(buffer).size));
    std::erase(values, CU_DEVICE_INVALID);
    std::sort(values.begin(), values.end());
    return values;
}

// The advice that all the buffer's pages have, such as "read mostly; prefers 0; ".
std::string advice_on(gpumem_buffer_t buffer) {
    std::string text;
    if (ask_driver(buffer, CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY).at(0) != 0) {
        text += "read mostly; ";
    }
    for (const int location : ask_driver(buffer, CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION)) {
        text += "prefers " + place_name(location) + "; ";
    }
    for (const int location : ask_driver(buffer, CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, 4)) {
        text += "accessed by " + place_name(location) + "; ";
    }
    return text;
}

std::string prefetched_to(gpumem_buffer_t buffer) {
    const std::vector<int> last = ask_driver(buffer, CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION);
    return last.empty() ? "nowhere" : place_name(last[0]);
}

void give_all_advice(gpumem_buffer_t buffer, std::int32_t device = 0) {
    REQUIRE_OK(gpumem_buffer_advise(buffer, GPUMEM_ADVICE_READ_MOSTLY, 0));
    REQUIRE_OK(gpumem_buffer_advise(buffer, GPUMEM_ADVICE_PREFERRED_LOCATION, device));
    REQUIRE_OK(gpumem_buffer_advise(buffer, GPUMEM_ADVICE_ACCESSED_BY, device));
    REQUIRE_OK(gpumem_buffer_advise(buffer, GPUMEM_ADVICE_ACCESSED_BY, host));
}

} // namespace

TEST_CASE("a prefetch goes to the device or to the host, and changes no bytes") {
    const Context context = make_context();
    const Stream stream = make_stream(context);
    const Bytes contents = noise(300 * KiB + 1);
    const Buffer buffer = make_buffer(context, contents, managed_kind);
    REQUIRE_OK(gpumem_buffer_prefetch(buffer, 0, stream));
    CHECK(prefetched_to(buffer) == "0");
    REQUIRE_OK(gpumem_buffer_prefetch(buffer, host, nullptr));
    CHECK(prefetched_to(buffer) == "host");
    CHECK_BYTES(bytes_of(buffer), contents);
}

TEST_CASE("a prefetch is ordered like a read") {
    const Workspace work;
    const Stream first = make_stream(work.context);
    const Stream second = make_stream(work.context);
    const Buffer buffer = work.filled(0, managed_kind);
    const Buffer copy = work.filled(0);
    const auto *word = static_cast<const std::uint32_t *>(address_of(buffer));

    work.slow_down(first);
    work.set_words(first, buffer, 1);
    REQUIRE_OK(gpumem_buffer_prefetch(buffer, host, second));
    REQUIRE_OK(gpumem_stream_wait(second, GPUMEM_WAIT_FOREVER));
    CHECK(*word == 1);

    // It neither waits for a reader nor is forgotten by a wait for the buffer.
    Gate gate(work, first);
    work.copy_words(first, copy, buffer);
    REQUIRE_OK(gpumem_buffer_prefetch(buffer, 0, second));
    CHECK_OK(gpumem_stream_wait(second, GPUMEM_WAIT_FOREVER));
    CHECK(gate.held());
    gate.open();
    work.slow_down(second);
    REQUIRE_OK(gpumem_buffer_prefetch(buffer, host, second));
    CHECK_OK(gpumem_buffer_wait(buffer, GPUMEM_WAIT_FOREVER));
    CHECK_OK(gpumem_stream_wait(second, 0));
}

TEST_CASE("advice adds up, changes no bytes, and can be withdrawn") {
    const Workspace work;
    const Buffer buffer = work.filled(1, managed_kind);
    CHECK(advice_on(buffer) == "");
    give_all_advice(buffer);
    CHECK(advice_on(buffer) == "read mostly; prefers 0; accessed by host; accessed by 0; ");
    REQUIRE_OK(gpumem_buffer_advise(buffer, GPUMEM_ADVICE_PREFERRED_LOCATION, host));
    CHECK(advice_on(buffer) == "read mostly; prefers host; accessed by host; accessed by 0; ");
    work.increment_words(nullptr, buffer);
    CHECK(runs(buffer) == Words{2});
    REQUIRE_OK(gpumem_buffer_advise(buffer, GPUMEM_ADVICE_NONE, 0));
    CHECK(advice_on(buffer) == "");
}

TEST_CASE("hints for a slice leave the rest of its buffer alone") {
    const Context context = make_context();
    const Buffer buffer = make_buffer(context, 3 * MiB, managed_kind);
    const Buffer middle = make_slice(buffer, MiB + 1, MiB);
    REQUIRE_OK(gpumem_buffer_advise(middle, GPUMEM_ADVICE_READ_MOSTLY, 0));
    REQUIRE_OK(gpumem_buffer_prefetch(middle, 0, nullptr));
    CHECK(advice_on(middle) == "read mostly; ");
    CHECK(prefetched_to(middle) == "0");
    for (const std::size_t offset : {MiB / 2, 5 * MiB / 2}) {
        CHECK(advice_on(make_slice(buffer, offset, 1)) == "");
        CHECK(prefetched_to(make_slice(buffer, offset, 1)) == "nowhere");
    }
}

TEST_CASE("advice does not pass to the memory's next buffer") {
    const Context context = make_context();
    for (const auto free : {gpumem_buffer_free, gpumem_buffer_free_async}) {
        for (const std::size_t size : {std::size_t{100}, 3 * MiB}) {
            CAPTURE(free == gpumem_buffer_free, size);
            Buffer old = make_buffer(context, size, managed_kind);
            const void *address = address_of(old);
            give_all_advice(make_slice(old, size / 2, size / 2));
            CHECK_OK(free(old.release()));
            const Buffer next = make_buffer(context, size, managed_kind);
            REQUIRE(address_of(next) == address);
            CHECK(advice_on(make_slice(next, size - 1, 1)) == "");
        }
    }
}

TEST_CASE("borrowed managed memory takes hints, even when it is read-only") {
    const Context context = make_context();
    const PrimaryContext library;
    const RawMemory memory(64 * KiB, 7, managed_kind);
    const Buffer buffer = borrow(context, memory.at(), 64 * KiB, GPUMEM_BUFFER_READ_ONLY);
    CHECK_OK(gpumem_buffer_advise(buffer, GPUMEM_ADVICE_READ_MOSTLY, 0));
    CHECK_OK(gpumem_buffer_prefetch(buffer, host, nullptr));
    CHECK(advice_on(buffer) == "read mostly; ");
    CHECK(prefetched_to(buffer) == "host");
}

TEST_CASE("hints for an empty buffer succeed, and wrong ones are refused") {
    const Context context = make_context();
    const Buffer empty = make_buffer(context, 0, managed_kind);
    CHECK_OK(gpumem_buffer_prefetch(empty, 0, nullptr));
    CHECK_OK(gpumem_buffer_advise(empty, GPUMEM_ADVICE_READ_MOSTLY, 0));

    constexpr gpumem_status_t invalid = GPUMEM_ERROR_INVALID_ARGUMENT;
    for (const std::uint32_t kind : {GPUMEM_MEMORY_DEVICE, GPUMEM_MEMORY_PINNED}) {
        const Buffer other = make_buffer(context, KiB, kind);
        CHECK_ERROR(gpumem_buffer_prefetch(other, 0, nullptr), invalid, "managed");
        CHECK_ERROR(gpumem_buffer_advise(other, GPUMEM_ADVICE_READ_MOSTLY, 0), invalid, "managed");
    }
    const Buffer buffer = make_buffer(context, KiB, managed_kind);
    CHECK_ERROR(gpumem_buffer_advise(buffer, 44, 0), invalid, "44");
    for (const std::int32_t nowhere : {-2, 99}) {
        CAPTURE(nowhere);
        const Statuses refusals{gpumem_buffer_prefetch(buffer, nowhere, nullptr),
                                gpumem_buffer_advise(buffer, GPUMEM_ADVICE_ACCESSED_BY, nowhere)};
        CHECK(refusals == Statuses(2, GPUMEM_ERROR_NO_DEVICE));
    }
    CHECK(advice_on(buffer) == "");
}

TEST_CASE("hints can name another device, and are withdrawn from it too") {
    NEEDS_SIMULATOR();
    isolated({"GPUMEM_SIM_DEVICES=2"}, [] {
        const Context context = make_context();
        const Buffer buffer = make_buffer(context, KiB, managed_kind);
        give_all_advice(buffer, 1);
        REQUIRE_OK(gpumem_buffer_prefetch(buffer, 1, nullptr));
        CHECK(advice_on(buffer) == "read mostly; prefers 1; accessed by host; accessed by 1; ");
        CHECK(prefetched_to(buffer) == "1");
        REQUIRE_OK(gpumem_buffer_advise(buffer, GPUMEM_ADVICE_NONE, 0));
        CHECK(advice_on(buffer) == "");
    });
}

TEST_CASE("where pages cannot migrate on demand, only the hints are unsupported") {
    NEEDS_SIMULATOR();
    const auto check_unsupported = [] {
        const Workspace work;
        const Buffer buffer = work.filled(1, managed_kind);
        CHECK_ERROR(gpumem_buffer_prefetch(buffer, 0, nullptr), GPUMEM_ERROR_UNSUPPORTED);
        CHECK_ERROR(gpumem_buffer_advise(buffer, GPUMEM_ADVICE_READ_MOSTLY, 0),
                    GPUMEM_ERROR_UNSUPPORTED);
        work.increment_words(nullptr, buffer);
        CHECK(runs(buffer) == Words{2});
    };
    isolated({"GPUMEM_SIM_HIDE=cuMemPrefetchAsync,cuMemAdvise"}, check_unsupported);
    isolated([&] {
        const auto set_attribute = reinterpret_cast<decltype(&gpumem_sim_set_attribute)>(
            driver_symbol("gpumem_sim_set_attribute"));
        REQUIRE(set_attribute(0, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 0) == 0);
        check_unsupported();
    });
}

TEST_CASE("a host address waits for other kernels only where they would crash the CPU") {
    NEEDS_SIMULATOR();
    for (const int lacking : {-1, 0, 1}) {
        isolated({"GPUMEM_SIM_DEVICES=2"}, [&] {
            const auto set_attribute = reinterpret_cast<decltype(&gpumem_sim_set_attribute)>(
                driver_symbol("gpumem_sim_set_attribute"));
            if (lacking >= 0) {
                REQUIRE(set_attribute(lacking, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 0) ==
                        0);
            }
            const int busy = std::max(lacking, 0);
            const Workspace work;
            const Workspace other(0, busy);
            const Buffer managed = work.filled(1, managed_kind);
            const Buffer pinned = work.filled(1, GPUMEM_MEMORY_PINNED);
            const Buffer unrelated = other.filled(1);
            const Stream stream = make_stream(other.context);
            other.increment_words(stream, unrelated);

            void *address = nullptr;
            CHECK_ERROR(gpumem_buffer_get_host_address(unrelated, &address),
                        GPUMEM_ERROR_INVALID_ARGUMENT, "device memory");
            REQUIRE_OK(gpumem_buffer_get_host_address(pinned, &address));
            CHECK(simulator().counts(busy).queued != 0);
            REQUIRE_OK(gpumem_buffer_get_host_address(managed, &address));
            CHECK((simulator().counts(busy).queued == 0) == (lacking >= 0));
            CHECK(*static_cast<std::uint32_t *>(address) == 1);

            REQUIRE_OK(gpumem_stream_begin_capture(stream));
            CHECK(gpumem_buffer_get_host_address(managed, &address) ==
                  (lacking >= 0 ? GPUMEM_ERROR_INVALID_STATE : GPUMEM_SUCCESS));
            Graph graph;
            CHECK_OK(gpumem_stream_end_capture(stream, graph.out()));
        });
    }
}
