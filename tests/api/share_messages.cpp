// Messages that are damaged, and sockets that will not do. The layout here is the manual's.
#include "share_rig.h"

#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>

namespace gpumem::testing::sharing {
namespace {

constexpr gpumem_status_t invalid_message = GPUMEM_ERROR_INVALID_MESSAGE;

struct Packet {
    static Packet take_from(int socket) {
        Packet packet{std::string(64, '\0'), {}};
        iovec contents{packet.bytes.data(), packet.bytes.size()};
        alignas(cmsghdr) std::array<char, 1024> control{};
        msghdr header{nullptr, 0, &contents, 1, control.data(), control.size(), 0};
        const ssize_t size = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        const cmsghdr *rights = CMSG_FIRSTHDR(&header);
        REQUIRE((size > 0 && rights != nullptr));
        packet.bytes.resize(size);
        packet.files.resize((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
        std::memcpy(packet.files.data(), CMSG_DATA(rights), packet.files.size() * sizeof(int));
        return packet;
    }

    // Closes its files.
    void put_on(int socket) {
        iovec contents{bytes.data(), bytes.size()};
        alignas(cmsghdr) std::array<char, 1024> control{};
        msghdr header{nullptr, 0, &contents, 1, nullptr, 0, 0};
        if (const std::size_t size = files.size() * sizeof(int); size != 0) {
            header.msg_control = control.data();
            header.msg_controllen = CMSG_SPACE(size);
            cmsghdr *rights = CMSG_FIRSTHDR(&header);
            *rights = {CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
            std::memcpy(CMSG_DATA(rights), files.data(), size);
        }
        REQUIRE(sendmsg(socket, &header, 0) == std::ssize(bytes));
        std::ranges::for_each(files, close);
    }

    void drop_last_file() {
        close(files.back());
        files.pop_back();
    }
    void replace_file(std::size_t index, int file) { close(std::exchange(files.at(index), file)); }

    std::string bytes;
    std::vector<int> files;
};

template <typename Number>
void poke(std::string &bytes, std::size_t offset, Number number) {
    std::memcpy(&bytes.at(offset), &number, sizeof number);
}

int null_file() {
    return open("/dev/null", O_RDONLY | O_CLOEXEC);
}

// A real message of two pages and one hold, taken apart.
struct Parts {
    explicit Parts(gpumem_buffer_t buffer) {
        const Sockets sockets;
        REQUIRE_OK(gpumem_buffer_send(buffer, sockets.sender, nullptr));
        envelope = Packet::take_from(sockets.receiver);
        manifest.resize(4 * KiB);
        manifest.resize(pread(envelope.files.at(0), manifest.data(), manifest.size(), 0));
        batch = Packet::take_from(envelope.files.at(1));
        REQUIRE(batch.files.size() == 3);
    }

    // The envelope that brings the parts as they now are.
    Packet packed() {
        const int file = memfd_create("manifest", MFD_CLOEXEC);
        REQUIRE(write(file, manifest.data(), manifest.size()) == std::ssize(manifest));
        envelope.replace_file(0, file);
        poke(envelope.bytes, 12, static_cast<std::uint32_t>(manifest.size()));
        Sockets queue(SOCK_SEQPACKET);
        batch.put_on(queue.sender);
        envelope.replace_file(1, std::exchange(queue.receiver, -1));
        return envelope;
    }

    static constexpr std::size_t first_page = 32;
    static constexpr std::size_t entry = first_page + 2 * 8;

    Packet envelope;
    std::string manifest;
    Packet batch;
};

struct Damage {
    const char *phrase;
    std::function<void(Parts &)> to_parts;
    std::function<void(Packet &)> to_envelope = nullptr;
    gpumem_status_t status = invalid_message;
};

std::vector<Damage> all_damage() {
    const auto count_files = [](Packet &batch) {
        poke(batch.bytes, 0, static_cast<std::uint32_t>(batch.files.size()));
    };
    return {
        {"cut short", nullptr, [](Packet &packet) { packet.bytes.resize(1); }},
        {"cut short", nullptr, [](Packet &packet) { packet.bytes.resize(15); }},
        {"other data", nullptr, [](Packet &packet) { packet.bytes[0] = 'G'; }},
        {"has version 2", nullptr, [](Packet &packet) { packet.bytes[8] = 2; },
         GPUMEM_ERROR_VERSION_MISMATCH},
        {"not a manifest", nullptr, [](Packet &packet) { ++packet.bytes[12]; }},
        {"limit is 67108864", nullptr, [](Packet &packet) { poke(packet.bytes, 12, ~0U); }},
        {"1 descriptors", nullptr, [](Packet &packet) { packet.drop_last_file(); }},
        {"over 2", nullptr, [](Packet &packet) { packet.files.push_back(null_file()); }},
        {"not a manifest", nullptr, [](Packet &packet) { std::ranges::reverse(packet.files); }},
        {"sockets", nullptr, [](Packet &packet) { packet.replace_file(1, null_file()); }},
        {"cut short", [](Parts &parts) { parts.manifest.pop_back(); }},
        {"too many", [](Parts &parts) { parts.manifest += '\0'; }},
        {"another device", [](Parts &parts) { ++parts.manifest[0]; }},
        {"unknown flags", [](Parts &parts) { parts.manifest[16] = 2; }},
        {"limit is 32768", [](Parts &parts) { poke(parts.manifest, 20, 32'769); }},
        {"no pages of", [](Parts &parts) { poke(parts.manifest, Parts::first_page, 4 * MiB + 1); }},
        {"does not take", [](Parts &parts) { poke(parts.manifest, Parts::first_page, 4 * MiB); }},
        {"leaves its pages", [](Parts &parts) { poke(parts.manifest, Parts::entry, SIZE_MAX); }},
        {"leaves its pages",
         [](Parts &parts) { poke(parts.manifest, Parts::entry + 8, 4 * MiB + 1); }},
        {"2 descriptors", [](Parts &parts) { parts.batch.drop_last_file(); }},
        {"cut short",
         [=](Parts &parts) { parts.batch.drop_last_file(), count_files(parts.batch); }},
        {"not the 3",
         [=](Parts &parts) { parts.batch.files.push_back(null_file()), count_files(parts.batch); }},
        {"does not take", [](Parts &parts) { parts.batch.replace_file(1, null_file()); }},
        {"sockets", [](Parts &parts) { parts.batch.replace_file(2, null_file()); }},
    };
}

} // namespace

TEST_CASE("a damaged message gives a status, leaks nothing, and leaves the next one readable") {
    NEEDS_PAGES();
    const Context context = make_context();
    const Bytes bytes = noise(4 * MiB);
    passed(context, make_buffer(context, bytes));
    CHECK(live_bytes_of(context) == 0);
    const std::string resources = on_simulator() ? simulator().live_resources() : "";
    for (const int type : {SOCK_STREAM, SOCK_SEQPACKET}) {
        const Sockets sockets(type);
        const std::size_t descriptors = count_descriptors();
        for (const Damage &damage : all_damage()) {
            CAPTURE(type, damage.phrase);
            Buffer buffer = make_buffer(context, bytes);
            Parts parts(buffer);
            if (damage.to_parts) {
                damage.to_parts(parts);
            }
            Packet envelope = parts.packed();
            if (damage.to_envelope) {
                damage.to_envelope(envelope);
            }
            envelope.put_on(sockets.sender);
            Parts(buffer).packed().put_on(sockets.sender);

            Buffer received;
            CHECK_ERROR(try_receiving(context, sockets.receiver, received), damage.status,
                        damage.phrase);
            CHECK(received == nullptr);
            CHECK(bytes_of(make_slice(receive(context, sockets.receiver), 0, 8)) ==
                  Bytes(bytes.begin(), bytes.begin() + 8));
            REQUIRE_OK(buffer.free());
            CHECK(live_bytes_of(context) == 0);
            CHECK(count_descriptors() <= descriptors);
        }
    }
    CHECK((!on_simulator() || simulator().live_resources() == resources));
}

TEST_CASE("the sample message of version 1 is still read, and is still what is written") {
    NEEDS_PAGES();
    const Context context = make_context();
    const Bytes bytes = noise(4 * MiB);
    const Buffer buffer = make_labelled(context, bytes.size(), "frame");
    REQUIRE_OK(gpumem_buffer_write(buffer, 0, bytes.data(), bytes.size()));
    Parts parts(buffer);

    // The sample was made on the simulator. Its first 16 bytes are the envelope.
    std::string sample = read_file(beside_executable("message-1.bin"));
    std::memcpy(&sample.at(16), device_info().uuid, 16);
    parts.manifest = sample.substr(16);
    Packet envelope = parts.packed();
    envelope.bytes = sample.substr(0, 16);
    const Sockets sockets;
    envelope.put_on(sockets.sender);
    const Buffer received = receive(context, sockets.receiver);
    const gpumem_buffer_info_t info = info_of(received);
    CHECK((info.flags == GPUMEM_BUFFER_READ_ONLY && std::string(info.label) == "frame"));
    CHECK_BYTES(bytes_of(received), Bytes(bytes.begin() + 256, bytes.begin() + 256 + 3 * MiB));

    const gpumem_send_options_t options = sending(GPUMEM_SHARE_READ_ONLY, "rgb");
    REQUIRE_OK(gpumem_buffer_send(make_slice(buffer, 256, 3 * MiB), sockets.sender, &options));
    const Packet written = Packet::take_from(sockets.receiver);
    std::string manifest(KiB, '\0');
    manifest.resize(pread(written.files.at(0), manifest.data(), manifest.size(), 0));
    std::ranges::for_each(written.files, close);
    CHECK((written.bytes + manifest == sample));
}

TEST_CASE("a descriptor that is not a connected Unix socket is refused") {
    NEEDS_PAGES();
    const Context context = make_context();
    const Buffer buffer = make_buffer(context, KiB);
    const Sockets datagrams(SOCK_DGRAM);
    const int file = null_file();
    const int unconnected = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    constexpr gpumem_status_t invalid = GPUMEM_ERROR_INVALID_ARGUMENT;
    Buffer out;
    for (const int number : {-1, file, datagrams.sender, unconnected}) {
        CAPTURE(number);
        const char *phrase = number == unconnected ? "not connected" : "not a Unix socket";
        CHECK_ERROR(gpumem_buffer_send(buffer, number, nullptr), invalid, phrase);
        CHECK_ERROR(gpumem_buffer_send_paired(buffer, number, nullptr, out.out()), invalid, phrase);
        CHECK_ERROR(try_receiving(context, number, out), invalid, phrase);
    }
    close(file);
    close(unconnected);
    CHECK_OK(gpumem_buffer_resize(buffer, 4, nullptr)); // Nothing holds it.
}

TEST_CASE("the options of a send and a receive are checked") {
    const Context context = make_context();
    const Buffer empty = make_buffer(context, 0);
    const Sockets sockets;
    constexpr gpumem_status_t invalid = GPUMEM_ERROR_INVALID_ARGUMENT;
    gpumem_send_options_t options = sending(4);
    CHECK_ERROR(gpumem_buffer_send(empty, sockets.sender, &options), invalid, "unknown flags");
    options = {sizeof options, 0, 0, nullptr, 1};
    CHECK_ERROR(gpumem_buffer_send(empty, sockets.sender, &options), invalid, "metadata");
    CHECK_ERROR(gpumem_buffer_send_paired(empty, sockets.sender, nullptr, nullptr), invalid, "out");

    REQUIRE_OK(gpumem_buffer_send(empty, sockets.sender, nullptr));
    Buffer out;
    const gpumem_receive_options_t read_only{sizeof read_only, GPUMEM_SHARE_READ_ONLY, 0};
    CHECK_ERROR(gpumem_buffer_receive(context, sockets.receiver, &read_only, out.out()), invalid,
                "unknown flags");
    CHECK_ERROR(gpumem_buffer_receive(context, sockets.receiver, nullptr, nullptr), invalid, "out");
    CHECK(info_of(receive(context, sockets.receiver)).size == 0); // Neither took the message.
    CHECK_ERROR(gpumem_buffer_get_metadata(empty, nullptr, 0, nullptr), invalid, "out_size");
}

} // namespace gpumem::testing::sharing
