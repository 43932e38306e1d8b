// Sockets and a partner process, for the tests of sharing.
#pragma once

#include "programs/share_partner.h"
#include "support/catch.h"
#include "support/pools.h"
#include "support/process.h"
#include "support/simulator.h"
#include "support/threads.h"
#include "support/workspace.h"

#include <csignal>
#include <filesystem>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace gpumem::testing::sharing {

constexpr gpumem_status_t disconnected = GPUMEM_ERROR_DISCONNECTED;
// For waits that must end. A hang then fails the test.
constexpr std::uint64_t patience = 20'000 * millisecond;

struct Sockets {
    explicit Sockets(int type = SOCK_STREAM) {
        std::array<int, 2> ends{};
        REQUIRE(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) == 0);
        sender = ends[0];
        receiver = ends[1];
    }
    Sockets(const Sockets &) = delete;
    Sockets &operator=(const Sockets &) = delete;
    ~Sockets() {
        hang_up(sender);
        hang_up(receiver);
    }

    static void hang_up(int &end) { close(std::exchange(end, -1)); }

    int sender;
    int receiver;
};

inline gpumem_send_options_t sending(std::uint32_t flags, std::string_view metadata = {}) {
    return {sizeof(gpumem_send_options_t), flags, 0, metadata.data(), metadata.size()};
}

inline gpumem_status_t try_receiving(gpumem_context_t context, int socket, Buffer &out,
                                     std::uint64_t timeout_ns = patience) {
    const gpumem_receive_options_t options{sizeof options, GPUMEM_SHARE_TIMEOUT_IS_SET, timeout_ns};
    return gpumem_buffer_receive(context, socket, &options, out.out());
}

inline Buffer receive(gpumem_context_t context, int socket) {
    Buffer buffer;
    REQUIRE_OK(try_receiving(context, socket, buffer));
    return buffer;
}

// Sends a buffer to this same process.
inline Buffer passed(gpumem_context_t context, gpumem_buffer_t buffer, std::uint32_t flags = 0,
                     std::string_view metadata = {}) {
    const Sockets sockets;
    const gpumem_send_options_t options = sending(flags, metadata);
    REQUIRE_OK(gpumem_buffer_send(buffer, sockets.sender, &options));
    return receive(context, sockets.receiver);
}

// Once the context has heard of all who have let go.
inline std::uint64_t live_bytes_of(gpumem_context_t context) {
    REQUIRE_OK(gpumem_context_wait(context, patience));
    return stats_of(context).live_bytes;
}

// NVIDIA's driver opens files of its own when it first needs them, so on a GPU only sockets count.
inline std::size_t count_descriptors() {
    std::size_t count = 0;
    for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code closed;
        count += on_simulator() || entry.is_socket(closed) ? 1 : 0;
    }
    return count;
}

// A process that does as it is told, with programs/share_partner.cpp.
class Partner {
public:
    Partner() {
        std::string program = beside_executable("share_partner");
        std::string kernels = module_path();
        std::array<char *, 3> words{program.data(), kernels.data(), nullptr};
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_adddup2(&actions, sockets_.receiver, partners_socket);
        const int error = posix_spawn(&id_, words[0], &actions, nullptr, words.data(), environ);
        posix_spawn_file_actions_destroy(&actions);
        Sockets::hang_up(sockets_.receiver);
        REQUIRE(error == 0);
    }
    Partner(const Partner &) = delete;
    Partner &operator=(const Partner &) = delete;
    ~Partner() {
        if (id_ > 0) {
            kill();
            waitpid(id_, nullptr, 0);
        }
    }

    int socket() const { return sockets_.sender; }
    pid_t id() const { return id_; }
    // It stays a zombie, as under a parent that is busy.
    void kill() const { ::kill(id_, SIGKILL); }

    void order(Order order, std::uint32_t argument = 0) const {
        const Command command{order, argument};
        REQUIRE(send(socket(), &command, sizeof command, MSG_NOSIGNAL) == sizeof command);
    }
    Reply reply() const {
        Reply reply{};
        REQUIRE(read(socket(), &reply, sizeof reply) == sizeof reply);
        return reply;
    }
    gpumem_status_t attempt(Order what, std::uint32_t argument = 0) const {
        order(what, argument);
        return reply().status;
    }
    void run(Order what, std::uint32_t argument = 0) const { REQUIRE_OK(attempt(what, argument)); }

    std::uint32_t word() const {
        order(Order::read_word);
        const Reply answer = reply();
        REQUIRE_OK(answer.status);
        return answer.value;
    }

    void give(gpumem_buffer_t buffer, std::uint32_t flags = 0) const {
        const gpumem_send_options_t options = sending(flags);
        order(Order::receive);
        REQUIRE_OK(gpumem_buffer_send(buffer, socket(), &options));
        REQUIRE_OK(reply().status);
    }
    Buffer give_paired(gpumem_buffer_t buffer) const {
        Buffer paired;
        order(Order::receive);
        REQUIRE_OK(gpumem_buffer_send_paired(buffer, socket(), nullptr, paired.out()));
        REQUIRE_OK(reply().status);
        return paired;
    }
    Buffer fetch(gpumem_context_t context, Order how = Order::send) const {
        order(how);
        Buffer buffer = receive(context, socket());
        REQUIRE_OK(reply().status);
        return buffer;
    }

private:
    Sockets sockets_;
    pid_t id_ = 0;
};

} // namespace gpumem::testing::sharing
