// What a received buffer is, and what can be sent.
#include "share_rig.h"

#include <atomic>
#include <set>
#include <thread>

namespace gpumem::testing::sharing {
namespace {

std::string metadata_of(gpumem_buffer_t buffer) {
    std::size_t size = 0;
    REQUIRE_OK(gpumem_buffer_get_metadata(buffer, nullptr, 0, &size));
    std::string metadata(size, '?');
    REQUIRE_OK(gpumem_buffer_get_metadata(buffer, metadata.data(), size, &size));
    return metadata;
}

gpumem_status_t allocate_own(gpumem_context_t context, std::size_t size, Buffer &out,
                             gpumem_buffer_options_t options = sized<gpumem_buffer_options_t>()) {
    options.flags |= GPUMEM_BUFFER_OWN_PAGES;
    return gpumem_buffer_alloc(context, size, &options, out.out());
}

} // namespace

TEST_CASE("another process sees the sender's earlier work, and the sender sees its writes") {
    NEEDS_PAGES();
    const Partner partner;
    const Workspace work;
    const Stream stream = make_stream(work.context);
    const Buffer buffer = work.filled(1, GPUMEM_MEMORY_DEVICE, 5 * MiB);
    partner.run(Order::allocate, KiB); // so that it is ready, and would read at once
    work.slow_down(stream, Workspace::long_delay);
    work.set_words(stream, buffer, 2);
    partner.give(buffer);
    CHECK(partner.word() == 2);
    partner.run(Order::increment_words);
    partner.run(Order::free);
    CHECK(runs(buffer) == Words{3});

    partner.run(Order::allocate, 3 * MiB);
    partner.run(Order::set_words, 7);
    CHECK(runs(partner.fetch(work.context)) == Words{7});
}

TEST_CASE("a kernel's write to memory that was sent read-only faults the receiver alone") {
    NEEDS_PAGES();
    const Partner partner;
    const Workspace work;
    const Buffer buffer = work.filled(5);
    partner.give(buffer, GPUMEM_SHARE_READ_ONLY);
    CHECK(partner.word() == 5);
    CHECK_STATUS(partner.attempt(Order::set_words, 6), GPUMEM_ERROR_READ_ONLY);
    CHECK_STATUS(partner.attempt(Order::write_through_address), GPUMEM_ERROR_DEVICE_FAULT);
    CHECK(runs(buffer) == Words{5});
}

TEST_CASE("buffers and slices of any shape arrive byte for byte, on both kinds of socket") {
    NEEDS_PAGES();
    const Context context = make_context();
    const Bytes bytes = noise(7 * MiB + 13);
    const Buffer whole = make_buffer(context, bytes);
    for (const int type :
         std::initializer_list<int>{SOCK_STREAM, SOCK_SEQPACKET, SOCK_STREAM | SOCK_NONBLOCK}) {
        const Sockets sockets(type);
        const int credentials = 1; // These come in front of the descriptors.
        setsockopt(sockets.receiver, SOL_SOCKET, SO_PASSCRED, &credentials, sizeof credentials);
        const std::vector<std::pair<std::size_t, std::size_t>> parts{
            {0, bytes.size()},  {0, 0},           {1, 1}, {2 * MiB - 1, 2},
            {4 * MiB, 2 * MiB}, {bytes.size(), 0}};
        for (const auto &[offset, size] : parts) {
            REQUIRE_OK(
                gpumem_buffer_send(make_slice(whole, offset, size), sockets.sender, nullptr));
        }
        for (const auto &[offset, size] : parts) {
            CAPTURE(type, offset, size);
            CHECK_BYTES(bytes_of(receive(context, sockets.receiver)),
                        Bytes(bytes.begin() + offset, bytes.begin() + offset + size));
        }
    }
}

TEST_CASE("buffers that were resized, can grow, or lie on huge pages can be sent") {
    NEEDS_PAGES();
    const Context context = make_context();
    const Bytes bytes = noise(6 * MiB);
    const Buffer resized = make_buffer(context, bytes);
    const Buffer in_the_way = make_buffer(context, 2 * MiB);
    REQUIRE_OK(gpumem_buffer_resize(resized, 40 * MiB, nullptr));
    auto options = sized<gpumem_buffer_options_t>();
    options.max_size = 64 * MiB;
    Buffer growable;
    REQUIRE_OK(gpumem_buffer_alloc(context, 20 * MiB, &options, growable.out()));
    const Buffer huge = make_buffer(context, 4 * GiB + 3 * MiB);
    for (const gpumem_buffer_t buffer :
         std::initializer_list<gpumem_buffer_t>{resized, growable, huge}) {
        const std::size_t last = info_of(buffer).size - bytes.size();
        REQUIRE_OK(gpumem_buffer_write(buffer, 0, bytes.data(), bytes.size()));
        REQUIRE_OK(gpumem_buffer_write(buffer, last, bytes.data(), bytes.size()));
        const Buffer received = passed(context, buffer);
        CHECK_BYTES(bytes_of(make_slice(received, 0, bytes.size())), bytes);
        CHECK_BYTES(bytes_of(make_slice(received, last, bytes.size())), bytes);
    }
}

TEST_CASE("a received buffer is an ordinary one, with its label and metadata, outside the pool") {
    NEEDS_PAGES();
    const Workspace work;
    const Context owner = make_context();
    const Buffer buffer = make_labelled(owner, 4 * KiB, "frame \"7\"");
    const std::string metadata("with\0a NUL", 10);
    Buffer received = passed(work.context, buffer, 0, metadata);
    const gpumem_buffer_info_t info = info_of(received);
    CHECK((info.ownership == GPUMEM_OWNERSHIP_RECEIVED && info.kind == GPUMEM_MEMORY_DEVICE));
    CHECK((info.size == 4 * KiB && info.flags == 0 && std::string(info.label) == "frame \"7\""));
    CHECK(stats_of(work.context).reserved_bytes == 0);
    CHECK(metadata_of(received) == metadata);
    CHECK(metadata_of(make_slice(received, 8, 8)) == metadata);
    CHECK(metadata_of(buffer).empty());
    std::string start = "....";
    std::size_t size = 0;
    REQUIRE_OK(gpumem_buffer_get_metadata(received, start.data(), 2, &size));
    CHECK((start == "wi.." && size == 10));

    void *address = nullptr;
    CHECK_STATUS(gpumem_buffer_resize(received, KiB, nullptr), GPUMEM_ERROR_INVALID_ARGUMENT);
    CHECK_STATUS(gpumem_buffer_detach(received, &address), GPUMEM_ERROR_INVALID_ARGUMENT);

    // Its work is ordered across streams, and it stays mapped until that has ended.
    const Stream first = make_stream(work.context);
    const Stream second = make_stream(work.context);
    work.slow_down(first);
    work.set_words(first, received, 8);
    work.increment_words(second, received);
    REQUIRE_OK(gpumem_buffer_free_async(received.release()));
    REQUIRE_OK(gpumem_stream_wait(second, patience));
    CHECK(runs(buffer) == Words{9});
}

TEST_CASE("a read-only buffer stays so when it is sent on") {
    NEEDS_PAGES();
    const Workspace work;
    const Buffer first = passed(work.context, work.filled(4), GPUMEM_SHARE_READ_ONLY);
    const Buffer second = passed(work.context, make_slice(first, 256, KiB));
    CHECK(info_of(second).flags == GPUMEM_BUFFER_READ_ONLY);
    CHECK_ERROR(gpumem_buffer_write(second, 0, "a", 1), GPUMEM_ERROR_READ_ONLY, "read-only");
    CHECK(runs(second) == Words{4});
}

TEST_CASE("a long label is cut between characters, and metadata has a limit") {
    NEEDS_PAGES();
    const Context context = make_context();
    const std::string kept(1023, 'a');
    const Buffer buffer = make_labelled(context, KiB, kept + "\xC3\xA9 and more");
    const std::string most(64 * KiB, 'm');
    const Buffer received = passed(context, buffer, 0, most);
    CHECK(info_of(received).label == kept);
    CHECK((metadata_of(received) == most));
    const std::string too_much = most + "!";
    const gpumem_send_options_t options = sending(0, too_much);
    const Sockets sockets;
    CHECK_ERROR(gpumem_buffer_send(buffer, sockets.sender, &options), GPUMEM_ERROR_OUT_OF_RANGE,
                "65537", "65536");
}

TEST_CASE("memory that cannot be sent is refused with the reason, and nothing is sent") {
    const Context context = make_context();
    auto options = sized<gpumem_context_options_t>();
    options.flags = GPUMEM_CONTEXT_SLABS;
    Context slabs;
    REQUIRE_OK(gpumem_context_create(&options, slabs.out()));
    const Buffer in_slab = make_buffer(slabs, KiB);
    const Sockets sockets;
    const auto send = [&](gpumem_buffer_t buffer) {
        return gpumem_buffer_send(buffer, sockets.sender, nullptr);
    };
    constexpr gpumem_status_t unsupported = GPUMEM_ERROR_UNSUPPORTED;
    CHECK_ERROR(send(make_buffer(context, KiB, GPUMEM_MEMORY_PINNED)), unsupported, "pinned");
    CHECK_ERROR(send(make_buffer(context, KiB, GPUMEM_MEMORY_MANAGED)), unsupported, "managed");
    CHECK_ERROR(send(borrow(context, address_of(in_slab), KiB)), unsupported, "foreign");
    CHECK_ERROR(send(in_slab), unsupported, "slab");
    CHECK_ERROR(gpumem_pointer_send(address_of(in_slab), sockets.sender, nullptr, nullptr),
                GPUMEM_ERROR_NOT_FOUND, "not a live pointer");
    Buffer out;
    CHECK_ERROR(allocate_own(slabs, KiB, out), unsupported, "slabs");
    CHECK_STATUS(try_receiving(context, sockets.receiver, out, 0), GPUMEM_ERROR_TIMEOUT);

    if (!on_slabs()) { // A context of slabs can still receive.
        const Bytes bytes = noise(KiB);
        CHECK_BYTES(bytes_of(passed(slabs, make_buffer(context, bytes))), bytes);
    }
}

TEST_CASE("a buffer with pages of its own shows its receiver only zeros beside it") {
    NEEDS_PAGES();
    const Workspace work;
    const Stream stream = make_stream(work.context);
    for (const std::size_t size : {KiB, 2 * MiB, 2 * MiB + 4}) {
        CAPTURE(size);
        // Secrets lie in the pool's free memory, and one is still being written.
        std::vector<Buffer> secrets;
        while (secrets.size() < 24) {
            secrets.push_back(work.filled(0x5EC2E7, GPUMEM_MEMORY_DEVICE, 512 * KiB));
        }
        work.slow_down(stream);
        for (Buffer &secret : secrets) {
            work.increment_words(stream, secret);
            REQUIRE_OK(gpumem_buffer_free_async(secret.release()));
        }
        Buffer own;
        REQUIRE_OK(allocate_own(work.context, size, own));
        CHECK(stats_of(work.context).live_bytes == size);
        const Buffer later = work.filled(0x5EC2E7);

        const Buffer received = passed(work.context, own);
        const std::size_t reachable = (size + 2 * MiB - 1) / (2 * MiB) * (2 * MiB);
        void *address = address_of(received);
        CHECK(reinterpret_cast<std::uintptr_t>(address) % (2 * MiB) == 0);
        CHECK(runs(borrow(work.context, address, reachable)) == Words{0});
        Buffer beyond;
        CHECK_STATUS(
            gpumem_buffer_borrow(work.context, address, reachable + 1, nullptr, beyond.out()),
            GPUMEM_ERROR_OUT_OF_RANGE);
    }
}

TEST_CASE("a buffer with pages of its own resizes within its max_size, and is device memory") {
    NEEDS_PAGES();
    const Context context = make_context();
    auto options = sized<gpumem_buffer_options_t>();
    Buffer own;
    REQUIRE_OK(allocate_own(context, 0, own));
    REQUIRE_OK(allocate_own(context, KiB, own));
    CHECK_STATUS(gpumem_buffer_resize(own, KiB + 1, nullptr), GPUMEM_ERROR_OUT_OF_RANGE);
    options.max_size = 3 * MiB;
    REQUIRE_OK(allocate_own(context, KiB, own, options));
    REQUIRE_OK(gpumem_buffer_resize(own, 3 * MiB, nullptr));
    CHECK(runs(own) == Words{0});
    CHECK_STATUS(allocate_own(context, 4 * MiB, own, options), GPUMEM_ERROR_OUT_OF_RANGE);
    CHECK_STATUS(allocate_own(context, SIZE_MAX, own), GPUMEM_ERROR_OUT_OF_RANGE);
    options = sized<gpumem_buffer_options_t>();
    options.kind = GPUMEM_MEMORY_PINNED;
    CHECK_ERROR(allocate_own(context, KiB, own, options), GPUMEM_ERROR_INVALID_ARGUMENT, "device");
    options.kind = GPUMEM_MEMORY_DEVICE;
    options.flags = GPUMEM_BUFFER_TEMPORARY;
    CHECK_ERROR(allocate_own(context, KiB, own, options), GPUMEM_ERROR_INVALID_ARGUMENT,
                "temporary");
}

TEST_CASE("a send that times out behind work or a full socket has sent and held nothing") {
    NEEDS_PAGES();
    const Workspace work;
    const Stream stream = make_stream(work.context);
    const Buffer buffer = work.filled(1);
    const Sockets sockets;
    const gpumem_send_options_t polling = sending(GPUMEM_SHARE_TIMEOUT_IS_SET);
    {
        const Gate gate(work, stream);
        work.increment_words(stream, buffer);
        CHECK_STATUS(gpumem_buffer_send(buffer, sockets.sender, &polling), GPUMEM_ERROR_TIMEOUT);
    }
    REQUIRE_OK(gpumem_buffer_wait(buffer, patience));
    Buffer received;
    CHECK_ERROR(try_receiving(work.context, sockets.receiver, received, millisecond),
                GPUMEM_ERROR_TIMEOUT, "nothing has been sent");

    const Bytes filler(4 * KiB);
    while (send(sockets.sender, filler.data(), filler.size(), MSG_DONTWAIT) > 0) {
    }
    CHECK_ERROR(gpumem_buffer_send(buffer, sockets.sender, &polling), GPUMEM_ERROR_TIMEOUT, "full");
    CHECK_OK(gpumem_buffer_resize(buffer, KiB, nullptr));
}

TEST_CASE("the wait callback ends a wait for a message") {
    const Context context = make_context();
    const Sockets sockets;
    const auto answer = [](void *, std::uint64_t waited_ns) -> std::uint32_t {
        return waited_ns == 0 ? GPUMEM_WAIT_WATCHED : GPUMEM_WAIT_INTERRUPT;
    };
    REQUIRE_OK(gpumem_wait_set_callback(answer, nullptr));
    Buffer out;
    CHECK_STATUS(gpumem_buffer_receive(context, sockets.receiver, nullptr, out.out()),
                 GPUMEM_ERROR_INTERRUPTED);
    REQUIRE_OK(gpumem_wait_set_callback(nullptr, nullptr));
}

TEST_CASE("threads share both ends of a socket, and each message arrives once") {
    NEEDS_PAGES();
    const Workspace work;
    const Sockets sockets;
    constexpr std::uint32_t each = 20;
    std::array<Words, 3> seen;
    std::atomic<int> failures = 0;
    {
        std::vector<std::jthread> threads;
        for (std::uint32_t thread = 0; thread < seen.size(); ++thread) {
            threads.emplace_back([&, thread] {
                for (std::uint32_t word = thread * each; word < (thread + 1) * each; ++word) {
                    Buffer buffer;
                    failures +=
                        gpumem_buffer_from_host(work.context, &word, 4, nullptr, buffer.out());
                    failures += gpumem_buffer_send(buffer, sockets.sender, nullptr);
                }
            });
            threads.emplace_back([&, thread] {
                while (seen[thread].size() < each) {
                    Buffer buffer;
                    failures += try_receiving(work.context, sockets.receiver, buffer);
                    failures += gpumem_buffer_read(buffer, 0, &seen[thread].emplace_back(), 4);
                }
            });
        }
    }
    CHECK(failures == 0);
    std::set<std::uint32_t> all;
    for (const Words &words : seen) {
        all.insert(words.begin(), words.end());
    }
    CHECK((all.size() == 3 * each && *all.rbegin() == 3 * each - 1));
    CHECK(live_bytes_of(work.context) == 0);
}

TEST_CASE("a received buffer works on its context's peers, and only on its own device") {
    NEEDS_SIMULATOR();
    NEEDS_PAGES();
    isolated({"GPUMEM_SIM_DEVICES=2"}, [] {
        const Workspace zero(0, 0);
        const Workspace one(0, 1);
        const Stream on_one = make_stream(one.context);
        const Buffer buffer = zero.filled(3);
        const Sockets sockets;
        REQUIRE_OK(gpumem_buffer_send(buffer, sockets.sender, nullptr));
        Buffer received;
        CHECK_ERROR(try_receiving(one.context, sockets.receiver, received),
                    GPUMEM_ERROR_INVALID_MESSAGE, "memory is on device 0",
                    "context is on device 1");

        received = passed(zero.context, buffer);
        const Buffer copy = one.filled(0);
        REQUIRE_OK(gpumem_buffer_copy(copy, received));
        CHECK(runs(copy) == Words{3});
        REQUIRE_OK(gpumem_context_enable_peer(zero.context, 1));
        const std::uint32_t word = 4;
        REQUIRE_OK(
            gpumem_buffer_fill_async(received, 0, Workspace::default_size, &word, 4, on_one));
        CHECK(runs(received) == Words{4});
    });
}

} // namespace gpumem::testing::sharing
