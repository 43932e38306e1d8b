// Memory is not reused while any process holds it, and goes back when the last lets go or dies.
#include "framework.h"
#include "share_rig.h"

#include <poll.h>
#include <sys/resource.h>

namespace gpumem::testing::sharing {
namespace {

// Only one such buffer fits under the limit.
constexpr std::size_t tight_limit = 16 * MiB;
constexpr std::size_t most_of_it = 12 * MiB;

// Overwrites whatever the pool will hand out, also after a trim, and finds no room for another.
void check_still_held(const Workspace &work) {
    REQUIRE_OK(gpumem_context_trim(work.context, 0));
    CHECK(live_bytes_of(work.context) == most_of_it);
    CHECK_STATUS(try_to_allocate(work.context, most_of_it), GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY);
    work.filled(0xBAD, GPUMEM_MEMORY_DEVICE, 2 * MiB);
}

// With no call that would prompt the library.
bool goes_back(gpumem_context_t context) {
    return eventually([&] { return stats_of(context).live_bytes == 0; });
}

void set_open_file_limit(rlim_t soft, rlim_t hard) {
    const rlimit limit{soft, hard};
    REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

// On pages of 2 MiB.
Buffer make_many_pages(gpumem_context_t context, std::size_t count) {
    auto options = sized<gpumem_buffer_options_t>();
    options.max_size = count * 2 * MiB;
    Buffer buffer;
    REQUIRE_OK(gpumem_buffer_alloc(context, options.max_size, &options, buffer.out()));
    return buffer;
}

} // namespace

TEST_CASE("memory goes back when its receiver frees it or dies, though a fork of that lives on") {
    NEEDS_PAGES();
    const Partner partner;
    const Workspace work(tight_limit);
    for (const bool dies : {false, true}) {
        CAPTURE(dies);
        partner.give(work.filled(7, GPUMEM_MEMORY_DEVICE, most_of_it));
        partner.run(Order::fork);
        check_still_held(work);
        CHECK(partner.word() == 7);
        if (dies) {
            partner.kill();
            CHECK(goes_back(work.context));
        } else {
            partner.run(Order::free);
        }
        const Buffer next = work.filled(9, GPUMEM_MEMORY_DEVICE, most_of_it);
        CHECK(runs(next) == Words{9});
    }
}

TEST_CASE("a holder that loses its descriptors without letting go counts until it has ended") {
    NEEDS_PAGES();
    const Partner partner;
    const Workspace work(tight_limit);
    partner.give(work.filled(7, GPUMEM_MEMORY_DEVICE, most_of_it));
    partner.run(Order::exec);
    check_still_held(work);
    partner.kill();
    CHECK(goes_back(work.context));
}

TEST_CASE("memory that was sent on stays held when the process in the middle dies") {
    NEEDS_PAGES();
    const Workspace work(tight_limit);
    Buffer far_end;
    {
        const Partner middle;
        middle.give(work.filled(7, GPUMEM_MEMORY_DEVICE, most_of_it));
        far_end = middle.fetch(work.context);
    }
    check_still_held(work);
    CHECK(runs(far_end) == Words{7});
    REQUIRE_OK(far_end.free());
    CHECK(goes_back(work.context));
}

TEST_CASE("a buffer outlives its sender, also if that dies before the message is read") {
    NEEDS_PAGES();
    const Workspace work;
    const Partner partner;
    partner.run(Order::allocate, 3 * MiB);
    partner.run(Order::set_words, 6);
    const Buffer early = partner.fetch(work.context);
    partner.order(Order::send);
    char byte = 0;
    REQUIRE(recv(partner.socket(), &byte, 1, MSG_PEEK) == 1);
    partner.kill();
    pollfd ending{partner.socket(), POLLRDHUP, 0};
    REQUIRE(poll(&ending, 1, 20'000) == 1);

    const Buffer late = receive(work.context, partner.socket());
    work.increment_words(nullptr, late);
    CHECK(runs(late) == Words{7});
    CHECK(runs(early) == Words{7});
    CHECK(runs(passed(work.context, early)) == Words{7});

    Reply reply{};
    REQUIRE(read(partner.socket(), &reply, sizeof reply) >= 0);
    Buffer none;
    CHECK_ERROR(try_receiving(work.context, partner.socket(), none), disconnected, "has ended");
    CHECK_ERROR(gpumem_buffer_send(early, partner.socket(), nullptr), disconnected, "has ended");
}

TEST_CASE("a message holds its memory until it is dropped, and its context with it") {
    NEEDS_PAGES();
    const Workspace work(tight_limit);
    {
        const Sockets sockets;
        Buffer buffer = work.filled(1, GPUMEM_MEMORY_DEVICE, most_of_it);
        REQUIRE_OK(gpumem_buffer_send(buffer, sockets.sender, nullptr));
        CHECK_ERROR(gpumem_buffer_resize(buffer, KiB, nullptr), GPUMEM_ERROR_INVALID_STATE,
                    "another process");
        REQUIRE_OK(buffer.free());
        check_still_held(work);
    }
    CHECK(goes_back(work.context));

    const Bytes bytes = noise(KiB);
    const Sockets sockets;
    REQUIRE_OK(gpumem_buffer_send(make_buffer(make_context(), bytes), sockets.sender, nullptr));
    CHECK_BYTES(bytes_of(receive(work.context, sockets.receiver)), bytes);
}

TEST_CASE("a pointer that another process holds is freed only when that lets go") {
    NEEDS_PAGES();
    const Workspace work(tight_limit);
    const Stream stream = make_stream(work.context);
    const PrimaryContext current;
    CUstream raw = raw_stream_of(stream);
    PrivatePool private_pool;
    REQUIRE_OK(gpumem_private_pool_create(work.context, private_pool.out()));
    for (const std::string kind : {"plain", "device-ordered", "private"}) {
        CAPTURE(kind);
        auto options = sized<gpumem_pointer_options_t>();
        options.flags = kind == "device-ordered" ? GPUMEM_POINTER_DEVICE_ORDERED : 0;
        Pointer pointer;
        REQUIRE_OK(kind == "private"
                       ? gpumem_private_pool_alloc(private_pool, most_of_it, raw, pointer.out())
                       : gpumem_pointer_alloc_with_options(work.context, most_of_it, raw, &options,
                                                           pointer.out()));
        work.slow_down(stream);
        Framework::set(raw, pointer, 5);
        const Sockets sockets;
        REQUIRE_OK(gpumem_pointer_send(pointer, sockets.sender, nullptr, raw));
        REQUIRE_OK(gpumem_pointer_send(pointer, sockets.sender, nullptr, raw));
        Buffer first = receive(work.context, sockets.receiver);
        Buffer second = receive(work.context, sockets.receiver);
        CHECK(info_of(first).size == most_of_it);
        CHECK(runs(make_slice(first, 0, KiB)) == Words{5});

        void *address = pointer;
        REQUIRE_OK(pointer.free());
        CHECK_STATUS(gpumem_pointer_free_async(address), GPUMEM_ERROR_NOT_FOUND);
        take_deferred_errors();
        REQUIRE_OK(first.free());
        check_still_held(work);
        CHECK(runs(make_slice(second, 0, KiB)) == Words{5});
        REQUIRE_OK(second.free());
        CHECK(live_bytes_of(work.context) == 0);
    }
}

TEST_CASE("a received buffer can be rescued after a fault, and its free still lets go") {
    NEEDS_PAGES();
    isolated([] {
        const Partner partner;
        const Workspace work;
        partner.run(Order::allocate, 3 * MiB);
        partner.run(Order::set_words, 6);
        Buffer received = partner.fetch(work.context);
        work.fault(nullptr, received);
        CHECK_STATUS(gpumem_context_wait(work.context, patience), GPUMEM_ERROR_DEVICE_FAULT);
        Words words(3 * MiB / 4);
        std::uint32_t state = 0;
        REQUIRE_OK(gpumem_buffer_rescue(received, 0, words.data(), 3 * MiB, &state));
        CHECK((runs(words) == Words{6} && state == GPUMEM_RESCUED_UNKNOWN));
        CHECK_STATUS(gpumem_buffer_send(received, partner.socket(), nullptr),
                     GPUMEM_ERROR_DEVICE_FAULT);
        const std::size_t before = count_descriptors();
        CHECK_STATUS(received.free(), GPUMEM_ERROR_DEVICE_FAULT);
        CHECK(count_descriptors() < before);
    });
}

TEST_CASE("sending and receiving again and again leaves memory and descriptors flat") {
    NEEDS_PAGES();
    const Workspace work;
    const auto round = [&](std::uint32_t word) {
        const Buffer received =
            passed(work.context, work.filled(word, GPUMEM_MEMORY_DEVICE, 3 * MiB));
        CHECK(runs(make_slice(received, 3 * MiB - KiB, KiB)) == Words{word});
    };
    round(0);
    CHECK(live_bytes_of(work.context) == 0);
    const std::uint64_t reserved = reserved_bytes_of(work.context);
    const std::size_t descriptors = count_descriptors();
    for (std::uint32_t word = 1; word < 50; ++word) {
        round(word);
        CHECK(live_bytes_of(work.context) == 0);
    }
    CHECK(reserved_bytes_of(work.context) == reserved);
    CHECK(count_descriptors() <= descriptors);
    CHECK(fall_asleep(threads_named("gpumem-share")));
}

TEST_CASE("a low soft limit on open files is raised, and the low numbers stay the program's") {
    NEEDS_PAGES();
    isolated([] {
        const Context context = make_context();
        const Buffer buffer = make_many_pages(context, 255);
        REQUIRE_OK(gpumem_buffer_write(buffer, 510 * MiB - 4, "last", 4));
        const int lowest_free = dup(0);
        close(lowest_free);
        set_open_file_limit(lowest_free + 128, 1024);
        const Buffer first = passed(context, buffer);
        const Buffer second = passed(context, first);
        CHECK_BYTES(bytes_of(make_slice(second, 510 * MiB - 4, 4)), (Bytes{'l', 'a', 's', 't'}));
        const int next = dup(0);
        CHECK((next >= 0 && next < lowest_free + 128));
    });
}

TEST_CASE("any hard limit on open files gives the buffer or a clear message, and leaks nothing") {
    NEEDS_SIMULATOR();
    NEEDS_PAGES();
    isolated([] {
        const Context context = make_context();
        Buffer buffer = make_many_pages(context, 6);
        passed(context, buffer);
        REQUIRE_OK(gpumem_context_wait(context, patience));
        const Sockets sockets;
        const std::size_t before = count_descriptors();
        int refusals = 0;
        const auto note = [&](gpumem_status_t status) {
            if (status != GPUMEM_SUCCESS) {
                CHECK_ERROR(status, GPUMEM_ERROR_IO, "open files", "ulimit -n");
                ++refusals;
            }
            return status == GPUMEM_SUCCESS;
        };
        set_open_file_limit(64, 64);
        for (int spare = 0; spare < 20; ++spare) {
            CAPTURE(spare);
            for (const bool is_short_to_send : {true, false}) {
                if (!is_short_to_send) {
                    REQUIRE_OK(gpumem_buffer_send(buffer, sockets.sender, nullptr));
                }
                std::vector<int> taken;
                for (int number = 0; (number = dup(0)) >= 0;) {
                    taken.push_back(number);
                }
                std::for_each(taken.end() - spare, taken.end(), close);
                Buffer received;
                const bool is_there =
                    !is_short_to_send || note(gpumem_buffer_send(buffer, sockets.sender, nullptr));
                const bool has_come =
                    is_there && note(try_receiving(context, sockets.receiver, received));
                CHECK((has_come || spare < 19));
                std::for_each(taken.begin(), taken.end() - spare, close);
                REQUIRE_OK(received.free());
                REQUIRE_OK(gpumem_context_wait(context, patience));
                CHECK(count_descriptors() == before);
            }
        }
        CHECK(refusals > 12);
        REQUIRE_OK(buffer.free());
        CHECK(live_bytes_of(context) == 0);
    });
}

} // namespace gpumem::testing::sharing
