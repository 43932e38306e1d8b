// Gives a large buffer to another process. The time is from the send to the receiver's word that
// it has the buffer mapped.
#include "benchmarks.h"
#include "pattern.h"

#include <array>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace bench {
namespace {

constexpr size_t shared_bytes = 16 * gibibyte;
constexpr size_t stamp_spacing = 64 * mebibyte;

void say(int socket, uint64_t word) {
    if (send(socket, &word, sizeof word, MSG_NOSIGNAL) != sizeof word) {
        throw std::runtime_error("the other process of `share` has gone");
    }
}

bool hear(int socket, uint64_t &word) {
    return recv(socket, &word, sizeof word, MSG_WAITALL) == sizeof word;
}

/// The first and the last word of each stretch.
template <typename Visit>
void for_each_stamp(uint64_t round, Visit visit) {
    for (size_t start = 0; start < shared_bytes; start += stamp_spacing) {
        for (const size_t offset : {start, start + stamp_spacing - sizeof(uint64_t)}) {
            visit(offset, pattern_word(offset) + round);
        }
    }
}

class Receiver {
public:
    Receiver() {
        std::array<int, 2> ends{};
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
            throw std::runtime_error("cannot make a socket");
        }
        socket_ = ends[0];
        std::array<std::string, 3> words{built_file("gpumem_bench"), part_option, receiver_part};
        const std::array<char *, 4> arguments{words[0].data(), words[1].data(), words[2].data()};
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
        const int error =
            posix_spawn(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
        posix_spawn_file_actions_destroy(&actions);
        close(ends[1]);
        if (error != 0) {
            throw std::runtime_error("cannot start the other process of `share`");
        }
    }
    Receiver(const Receiver &) = delete;
    Receiver &operator=(const Receiver &) = delete;
    ~Receiver() {
        close(socket_);
        waitpid(id_, nullptr, 0);
    }

    int socket() const { return socket_; }
    void await() const {
        if (uint64_t word = 0; !hear(socket_, word)) {
            throw std::runtime_error("the other process of `share` has failed");
        }
    }

private:
    int socket_ = -1;
    pid_t id_ = 0;
};

} // namespace

void receive_shares() {
    const Context context = make_context();
    for (uint64_t round = 0; hear(STDIN_FILENO, round);) {
        say(STDIN_FILENO, round); // ready
        gpumem_buffer_t handle = nullptr;
        check(gpumem_buffer_receive(context.get(), STDIN_FILENO, nullptr, &handle));
        say(STDIN_FILENO, round); // mapped
        Buffer buffer(handle);
        for_each_stamp(round, [&](size_t offset, uint64_t stamp) {
            uint64_t found = 0;
            check(gpumem_buffer_read(handle, offset, &found, sizeof found));
            if (found != stamp) {
                throw std::runtime_error("the received buffer has wrong bytes");
            }
        });
        buffer.reset();
        say(STDIN_FILENO, round); // checked and freed
    }
}

void shares(Harness &harness) {
    if (!harness.wants("share")) {
        return;
    }
    const Receiver receiver;
    const Context context = make_context();
    const Buffer buffer = make_buffer(context, shared_bytes);
    const CUdeviceptr address = address_of(buffer);
    constexpr size_t pinned_bytes = 256 * mebibyte;
    const RawPinned pinned = make_raw_pinned(pinned_bytes);
    const RawStream stream = make_raw_stream();

    uint64_t round = 0;
    std::vector<double> times;
    const auto share = [&] {
        for_each_stamp(++round, [&](size_t offset, uint64_t stamp) {
            check(gpumem_buffer_write(buffer.get(), offset, &stamp, sizeof stamp));
        });
        say(receiver.socket(), round);
        receiver.await();
        times.push_back(seconds_of([&] {
            check(gpumem_buffer_send(buffer.get(), receiver.socket(), nullptr));
            receiver.await();
        }));
        receiver.await();
        return times.back();
    };
    const auto upload = [&] {
        return seconds_of([&] {
            for (size_t offset = 0; offset < shared_bytes; offset += pinned_bytes) {
                check(raw().cuMemcpyHtoDAsync(address + offset, pinned.get(), pinned_bytes,
                                              stream.get()));
            }
            check(raw().cuStreamSynchronize(stream.get()));
        });
    };
    harness.compare("share", 5, share, upload);
    harness.add({"first_seconds", times.front()});
}

} // namespace bench
