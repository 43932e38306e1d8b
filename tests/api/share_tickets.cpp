// Memory that is fetched with a ticket of plain bytes.
#include "framework.h"
#include "share_rig.h"

#include <cstring>
#include <sys/resource.h>
#include <sys/un.h>
#include <thread>

namespace gpumem::testing::sharing {
namespace {

using Ticket = std::string;

Ticket offer(void *address, CUstream stream = nullptr) {
    Ticket ticket(GPUMEM_TICKET_SIZE, '\0');
    REQUIRE_OK(gpumem_pointer_offer(address, stream, ticket.data(), ticket.size()));
    return ticket;
}

gpumem_status_t try_fetching(gpumem_context_t context, const Ticket &ticket, Buffer &out,
                             std::uint32_t flags = 0, std::uint64_t timeout_ns = patience) {
    const gpumem_receive_options_t options{sizeof options, flags, timeout_ns};
    return gpumem_buffer_fetch(context, ticket.data(), ticket.size(), &options, out.out());
}

Buffer fetch(gpumem_context_t context, const Ticket &ticket, std::uint32_t flags = 0) {
    Buffer buffer;
    REQUIRE_OK(try_fetching(context, ticket, buffer, flags));
    return buffer;
}

Ticket offer_by(const Partner &partner, std::uint32_t word) {
    Ticket ticket(GPUMEM_TICKET_SIZE, '\0');
    partner.order(Order::offer, word);
    REQUIRE(read(partner.socket(), ticket.data(), ticket.size()) == GPUMEM_TICKET_SIZE);
    REQUIRE_OK(partner.reply().status);
    return ticket;
}

gpumem_status_t fetch_in(const Partner &partner, const Ticket &ticket) {
    partner.order(Order::fetch);
    REQUIRE(write(partner.socket(), ticket.data(), ticket.size()) == GPUMEM_TICKET_SIZE);
    return partner.reply().status;
}

// A connection to the ticket's owner, made as docs/sharing.md says.
int call_owner_of(const Ticket &ticket) {
    std::array<unsigned long long, 2> name{};
    std::memcpy(name.data(), &ticket[16], sizeof name);
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    const int length = std::snprintf(&address.sun_path[1], sizeof address.sun_path - 1,
                                     "gpumem-offers-0x%llx-0x%llx", name[0], name[1]);
    const int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    REQUIRE(connect(connection, reinterpret_cast<const sockaddr *>(&address),
                    offsetof(sockaddr_un, sun_path) + 1 + length) == 0);
    return connection;
}

// The status in the owner's answer, or DISCONNECTED if it hangs up without one.
gpumem_status_t answer_to(int connection, std::string_view request) {
    gpumem_status_t status = disconnected;
    send(connection, request.data(), request.size(), MSG_NOSIGNAL);
    recv(connection, &status, sizeof status, 0);
    close(connection);
    return status;
}

void *address_in(gpumem_buffer_t buffer) {
    void *address = nullptr;
    REQUIRE_OK(gpumem_buffer_get_address(buffer, &address));
    return address;
}

} // namespace

TEST_CASE("a ticket brings a pointer's earlier work to any number of processes, again and again") {
    NEEDS_PAGES();
    const Framework framework;
    const Partner first;
    const Partner second;
    const PrivatePool private_pool = make_private_pool(framework.pool);
    for (const bool is_private : {false, true}) {
        CAPTURE(is_private);
        const Pointer pointer = is_private
                                    ? make_private(private_pool, KiB, framework.first.get())
                                    : make_pointer(framework.pool, KiB, framework.first.get(),
                                                   pointer_options(device_ordered));
        framework.use_late(framework.first.get(), pointer);
        const Ticket ticket = offer(pointer, framework.first.get());
        REQUIRE_OK(fetch_in(first, ticket));
        CHECK(first.word() == 2);
        first.run(Order::increment_words);
        first.run(Order::free);
        for (const Partner *partner : {&second, &first}) {
            REQUIRE_OK(fetch_in(*partner, ticket));
            CHECK(partner->word() == 3);
            partner->run(Order::free);
        }
        CHECK(Framework::read(framework.first.get(), pointer) == Words{3});
        CHECK(offer(pointer) == ticket);
    }
    CHECK(live_bytes_of(framework.pool) == 0);
}

TEST_CASE("a ticket lasts while its pointer is live or held, and never names a later one") {
    NEEDS_PAGES();
    const Framework framework;
    const Partner partner;
    Buffer buffer;
    Pointer pointer = make_pointer(framework.pool, KiB, framework.first.get());
    void *const address = pointer;
    const Ticket unused = offer(pointer);
    REQUIRE_OK(pointer.free());
    CHECK(stats_of(framework.pool).live_bytes == 0);
    CHECK_ERROR(try_fetching(framework.pool, unused, buffer), GPUMEM_ERROR_NOT_FOUND, "has freed");

    pointer = make_pointer(framework.pool, KiB, framework.first.get());
    CHECK((pointer == address || std::getenv("GPUMEM_DEBUG") != nullptr));
    Framework::set(framework.first.get(), pointer, 5);
    const Ticket ticket = offer(pointer, framework.first.get());
    CHECK_STATUS(fetch_in(partner, unused), GPUMEM_ERROR_NOT_FOUND);
    REQUIRE_OK(fetch_in(partner, ticket));
    REQUIRE_OK(pointer.free());
    CHECK(live_bytes_of(framework.pool) == KiB);
    CHECK(runs(fetch(framework.pool, ticket)) == Words{5});

    partner.kill();
    CHECK(eventually([&] { return live_bytes_of(framework.pool) == 0; }));
    CHECK_STATUS(try_fetching(framework.pool, ticket, buffer), GPUMEM_ERROR_NOT_FOUND);
}

TEST_CASE("an owner that stops gives a timeout, and one that dies a status and valid memory") {
    NEEDS_PAGES();
    const Workspace work;
    const Partner owner;
    const Ticket ticket = offer_by(owner, 6);
    const Buffer early = fetch(work.context, ticket);
    owner.run(Order::fork); // The child must not keep the socket open.
    kill(owner.id(), SIGSTOP);
    REQUIRE(waitpid(owner.id(), nullptr, WUNTRACED) == owner.id());
    Buffer late;
    CHECK_ERROR(try_fetching(work.context, ticket, late, 0, 20 * millisecond), GPUMEM_ERROR_TIMEOUT,
                "not answering");

    gpumem_status_t while_waiting = GPUMEM_SUCCESS;
    std::thread waiting([&] { while_waiting = try_fetching(work.context, ticket, late); });
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    owner.kill();
    waiting.join();
    CHECK_STATUS(while_waiting, disconnected);
    CHECK_ERROR(try_fetching(work.context, ticket, late), disconnected, "has ended");
    work.increment_words(nullptr, early);
    CHECK(runs(early) == Words{7});
}

TEST_CASE("thousands of tickets cost no descriptors, and all can be held at once") {
    NEEDS_PAGES();
    const Framework framework;
    std::vector<Pointer> pointers;
    std::vector<Ticket> tickets;
    std::size_t descriptors = 0;
    for (std::uint32_t index = 0; index < 2'000; ++index) {
        pointers.push_back(make_pointer(framework.pool, KiB, framework.first.get()));
        Framework::set(framework.first.get(), pointers.back(), index);
        tickets.push_back(offer(pointers.back(), framework.first.get()));
        descriptors = index == 0 ? count_descriptors() : descriptors;
    }
    CHECK(count_descriptors() == descriptors);
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    SKIP_UNLESS(limit.rlim_max >= 16'384, "needs a hard limit of 16,384 open files");

    std::vector<Buffer> buffers;
    for (const Ticket &ticket : tickets) {
        buffers.push_back(fetch(framework.pool, ticket, GPUMEM_SHARE_DEVICE_ORDERED));
    }
    pointers.clear();
    for (std::uint32_t index = 0; index < buffers.size(); ++index) {
        REQUIRE(runs(buffers[index]) == Words{index});
    }
    buffers.clear();
    CHECK(live_bytes_of(framework.pool) == 0);
    // The first lease opens one for good.
    CHECK(eventually([&] { return count_descriptors() <= descriptors + 1; }));
}

TEST_CASE("the free of a device-ordered buffer follows work that nobody declared") {
    NEEDS_PAGES();
    on_old_and_new_drivers([] {
        const Framework framework;
        for (const bool blocks : {true, false}) {
            CAPTURE(blocks);
            const Pointer pointer = make_pointer(framework.pool, KiB, framework.first.get());
            Buffer buffer = fetch(framework.pool, offer(pointer), GPUMEM_SHARE_DEVICE_ORDERED);
            framework.use_late(framework.second.get(), address_in(buffer));
            if (blocks) {
                REQUIRE_OK(buffer.free());
            } else {
                REQUIRE_OK(gpumem_buffer_free_async(buffer.release()));
                REQUIRE_OK(gpumem_context_wait(framework.pool, patience));
            }
            CHECK(Framework::read(framework.first.get(), pointer) == Words{2});
        }
    });
}

TEST_CASE("a capture puts that free off, and neither it nor a trim waits for the capture") {
    NEEDS_PAGES();
    const Framework framework;
    Pointer pointer = make_pointer(framework.pool, KiB, framework.first.get());
    Buffer buffer = fetch(framework.pool, offer(pointer), GPUMEM_SHARE_DEVICE_ORDERED);
    REQUIRE_OK(pointer.free());
    REQUIRE_OK(gpumem_context_begin_foreign_capture(framework.pool));
    REQUIRE_OK(buffer.free());
    REQUIRE_OK(gpumem_context_trim(framework.pool, 0));
    CHECK(stats_of(framework.pool).live_bytes == KiB);
    REQUIRE_OK(gpumem_context_end_foreign_capture(framework.pool));
    CHECK(eventually([&] { return live_bytes_of(framework.pool) == 0; }));
}

TEST_CASE("a peer reaches fetched memory by its address, whichever came first") {
    NEEDS_SIMULATOR();
    NEEDS_PAGES();
    isolated({"GPUMEM_SIM_DEVICES=2"}, [] {
        const Workspace zero(0, 0);
        const Workspace one(0, 1);
        const Pointer pointer = make_pointer(zero.context, KiB, nullptr);
        const Ticket ticket = offer(pointer);
        Buffer before;
        CHECK_ERROR(try_fetching(one.context, ticket, before), GPUMEM_ERROR_INVALID_MESSAGE,
                    "memory is on device 0");
        before = fetch(zero.context, ticket);
        REQUIRE_OK(gpumem_context_enable_peer(zero.context, 1));
        const Buffer after = fetch(zero.context, ticket);
        auto info = sized<gpumem_context_info_t>();
        REQUIRE_OK(gpumem_context_get_info(one.context, &info));
        REQUIRE_CUDA(cuda().cuCtxPushCurrent(static_cast<CUcontext>(info.raw)));
        const RawStream stream = make_raw_stream();
        std::uint32_t word = 4;
        for (void *address : {address_in(before), address_in(after)}) {
            Framework::set(stream.get(), address, ++word);
            Framework::finish(stream.get());
            CHECK(runs(after) == Words{word});
        }
    });
}

TEST_CASE("a bad ticket or a bad offer gives a status") {
    const Workspace work;
    const Pointer pointer = make_pointer(work.context, KiB, nullptr);
    Ticket ticket(GPUMEM_TICKET_SIZE, '\0');
    CHECK_ERROR(gpumem_pointer_offer(pointer, nullptr, ticket.data(), 47),
                GPUMEM_ERROR_SIZE_MISMATCH, "48", "47");
    CHECK_STATUS(gpumem_pointer_offer(pointer, nullptr, nullptr, 48),
                 GPUMEM_ERROR_INVALID_ARGUMENT);
    CHECK_STATUS(gpumem_pointer_offer(&ticket, nullptr, ticket.data(), 48), GPUMEM_ERROR_NOT_FOUND);
    auto options = sized<gpumem_context_options_t>();
    options.flags = GPUMEM_CONTEXT_SLABS;
    Context slabs;
    REQUIRE_OK(gpumem_context_create(&options, slabs.out()));
    CHECK_ERROR(gpumem_pointer_offer(make_pointer(slabs, KiB, nullptr), nullptr, ticket.data(), 48),
                GPUMEM_ERROR_UNSUPPORTED, "slab");
    NEEDS_PAGES();

    ticket = offer(pointer);
    Buffer buffer;
    for (std::size_t size = 0; size < 2 * ticket.size(); size += size == 47 ? 2 : 1) {
        CHECK_STATUS(try_fetching(work.context, (ticket + ticket).substr(0, size), buffer),
                     GPUMEM_ERROR_INVALID_MESSAGE);
    }
    for (const auto &[place, status] :
         {std::pair{0, GPUMEM_ERROR_INVALID_MESSAGE}, std::pair{8, GPUMEM_ERROR_VERSION_MISMATCH},
          std::pair{33, GPUMEM_ERROR_NOT_FOUND}, std::pair{40, GPUMEM_ERROR_NOT_FOUND}}) {
        Ticket damaged = ticket;
        damaged[place] ^= 2;
        CHECK_STATUS(try_fetching(work.context, damaged, buffer), status);
    }
    CHECK_STATUS(try_fetching(work.context, ticket, buffer, GPUMEM_SHARE_READ_ONLY),
                 GPUMEM_ERROR_INVALID_ARGUMENT);
    CHECK(info_of(fetch(slabs, ticket)).size == KiB);
}

TEST_CASE("a caller that is silent, talks nonsense or hangs up holds up no other") {
    NEEDS_PAGES();
    const Workspace work;
    const Pointer pointer = make_pointer(work.context, KiB, nullptr);
    const Ticket ticket = offer(pointer);
    const int silent = call_owner_of(ticket);
    close(call_owner_of(ticket));
    CHECK_STATUS(answer_to(call_owner_of(ticket), "hello"), GPUMEM_ERROR_INVALID_MESSAGE);
    CHECK(info_of(fetch(work.context, ticket)).size == KiB);
    CHECK_OK(answer_to(silent, ticket));
}

TEST_CASE("neither side of a fetch deals with another user") {
    NEEDS_SIMULATOR();
    NEEDS_PAGES();
    SKIP_UNLESS(geteuid() == 0, "needs root, to become another user");
    isolated([] {
        const Workspace work;
        const Partner owner;
        const Ticket ticket = offer_by(owner, 6);
        constexpr uid_t nobody = 65534;
        REQUIRE(seteuid(nobody) == 0);
        Buffer buffer;
        CHECK_ERROR(try_fetching(work.context, ticket, buffer), GPUMEM_ERROR_UNSUPPORTED,
                    "another user");
        CHECK_STATUS(answer_to(call_owner_of(ticket), ticket), disconnected);
        REQUIRE(seteuid(0) == 0);
        CHECK(runs(fetch(work.context, ticket)) == Words{6});
    });
}

TEST_CASE("an owner that can open no more files says so, and serves again when it can") {
    NEEDS_SIMULATOR();
    NEEDS_PAGES();
    isolated([] {
        const Partner partner;
        const Framework framework;
        const Pointer pointer = make_pointer(framework.pool, KiB, framework.first.get());
        const Ticket ticket = offer(pointer);
        const rlimit limit{128, 128};
        REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
        std::vector<int> files;
        for (int file = 0; (file = dup(partner.socket())) >= 0;) {
            files.push_back(file);
        }
        for (int attempt = 0; attempt < 2; ++attempt) {
            CHECK_STATUS(fetch_in(partner, ticket), GPUMEM_ERROR_IO);
        }
        std::ranges::for_each(files, close);
        CHECK_OK(fetch_in(partner, ticket));
    });
}

} // namespace gpumem::testing::sharing
