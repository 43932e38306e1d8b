#include "share/socket.h"

#include "base/error.h"
#include "base/process.h"
#include "base/range.h"

#include <array>
#include <cstring>
#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace gpumem::share {
namespace {

/// For what the socket's options may add: credentials, or a security label.
constexpr size_t room_for_other_control = 512;
/// SCM_PIDFD, which older headers lack. It brings a descriptor too.
constexpr int senders_pidfd = 4;

struct SocketMessage {
    SocketMessage(const void *bytes, size_t size) : contents{to_pointer(to_address(bytes)), size} {
        header.msg_iov = &contents;
        header.msg_iovlen = 1;
        header.msg_control = control.data();
        header.msg_controllen = control.size();
    }
    SocketMessage(const SocketMessage &) = delete;
    SocketMessage &operator=(const SocketMessage &) = delete;
    ~SocketMessage() = default;

    iovec contents;
    msghdr header{};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(most_files_in_a_message * sizeof(int)) +
                                          room_for_other_control> control{};
};

[[noreturn]] void fail_on_socket(const char *action) {
    if (errno == ENOTCONN || errno == EINVAL || errno == EOPNOTSUPP) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "cannot ", action, " the socket: it is not connected");
    }
    fail(GPUMEM_ERROR_IO, "cannot ", action, " the socket: ", system_error_text());
}

void adopt_files(msghdr &header, size_t most_files, const PrivateDescriptor::Opening &opening,
                 Received &received) noexcept {
    for (cmsghdr *part = CMSG_FIRSTHDR(&header); part != nullptr;
         part = CMSG_NXTHDR(&header, part)) {
        const bool was_sent = part->cmsg_type == SCM_RIGHTS;
        if (part->cmsg_level != SOL_SOCKET || (!was_sent && part->cmsg_type != senders_pidfd)) {
            continue;
        }
        for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
            int number = -1;
            std::memcpy(&number, CMSG_DATA(part) + at, sizeof number);
            Descriptor file(number);
            if (was_sent && received.files.size() < most_files) {
                received.files.emplace_back(std::move(file), opening);
            } else if (was_sent) {
                received.had_more_files = true;
            }
        }
    }
}

/// False if there is no message yet.
bool try_receiving(int socket, std::span<std::byte> message, size_t most_files,
                   Received &received) {
    const PrivateDescriptor::Opening opening;
    // A reset is reported once, ahead of the messages that were sent before it.
    for (int attempt = 0; attempt < 2; ++attempt) {
        SocketMessage incoming(message.data(), message.size());
        const ssize_t size =
            recvmsg(socket, &incoming.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT | MSG_TRUNC);
        if (size >= 0) {
            received.size = size;
            received.lost_files = (incoming.header.msg_flags & MSG_CTRUNC) != 0;
            adopt_files(incoming.header, most_files, opening, received);
            break;
        }
        if (errno == EAGAIN || errno == EINTR) {
            return false;
        }
        if (errno != ECONNRESET) {
            fail_on_socket("read");
        }
    }
    return true;
}

struct AbstractAddress {
    explicit AbstractAddress(const std::string &name)
        : size(offsetof(sockaddr_un, sun_path) + 1 +
               name.copy(&address.sun_path[1], sizeof address.sun_path - 1)) {}

    const sockaddr *get() const noexcept { return reinterpret_cast<const sockaddr *>(&address); }

    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    socklen_t size;
};

PrivateDescriptor make_unconnected_socket() {
    const PrivateDescriptor::Opening opening;
    Descriptor made(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (!made) {
        fail_to_open("a socket");
    }
    return {std::move(made), opening};
}

/// None if `accept` has nothing to give.
PrivateDescriptor accept_anybody(int listener) {
    const PrivateDescriptor::Opening opening;
    Descriptor caller(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    if (!caller && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        fail_to_open("a connection");
    }
    return {std::move(caller), opening};
}

bool leads_to_own_user(const PrivateDescriptor &socket) noexcept {
    ucred other{};
    socklen_t size = sizeof other;
    return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &other, &size) == 0 &&
           other.uid == geteuid();
}

} // namespace

std::pair<PrivateDescriptor, PrivateDescriptor> make_socket_pair() {
    std::vector<PrivateDescriptor> ends;
    ends.reserve(2);
    {
        const PrivateDescriptor::Opening opening;
        std::array<int, 2> numbers{};
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, numbers.data()) != 0) {
            fail_to_open("a socket");
        }
        for (const int number : numbers) {
            ends.emplace_back(Descriptor(number), opening);
        }
    }
    return {std::move(ends[0]), std::move(ends[1])};
}

uint64_t random_number() {
    uint64_t number = 0;
    if (getrandom(&number, sizeof number, 0) != sizeof number) {
        fail(GPUMEM_ERROR_IO, "cannot get a random number: ", system_error_text());
    }
    return number;
}

PrivateDescriptor listen_at(const std::string &name) {
    PrivateDescriptor listener = make_unconnected_socket();
    const AbstractAddress address(name);
    if (bind(listener.get(), address.get(), address.size) != 0 ||
        listen(listener.get(), SOMAXCONN) != 0) {
        fail(GPUMEM_ERROR_IO, "cannot listen on a Unix socket: ", system_error_text());
    }
    return listener;
}

PrivateDescriptor accept_own_user(int listener) {
    PrivateDescriptor caller = accept_anybody(listener);
    return leads_to_own_user(caller) ? std::move(caller) : PrivateDescriptor();
}

PrivateDescriptor connect_to_own_user(const std::string &name, const Deadline &deadline) {
    PrivateDescriptor connection = make_unconnected_socket();
    const AbstractAddress address(name);
    int error = 0;
    deadline.poll_until([&] {
        process::require_running();
        error = connect(connection.get(), address.get(), address.size) == 0 ? 0 : errno;
        return error != EAGAIN && error != EINTR; // The first means that its queue is full.
    });
    if (error == ECONNREFUSED || error == ENOENT) {
        return {};
    }
    if (error != 0) {
        errno = error;
        fail(GPUMEM_ERROR_IO, "cannot connect a Unix socket: ", system_error_text());
    }
    if (!leads_to_own_user(connection)) {
        fail(GPUMEM_ERROR_UNSUPPORTED, "the other process runs as another user");
    }
    return connection;
}

int unix_socket_type(int socket) noexcept {
    const auto option = [socket](int name) {
        int value = 0;
        socklen_t size = sizeof value;
        return getsockopt(socket, SOL_SOCKET, name, &value, &size) == 0 ? value : 0;
    };
    return option(SO_DOMAIN) == AF_UNIX ? option(SO_TYPE) : 0;
}

bool send_message(int socket, std::span<const std::byte> message, std::span<const int> files,
                  const Deadline &deadline) {
    SocketMessage outgoing(message.data(), message.size());
    cmsghdr *rights = CMSG_FIRSTHDR(&outgoing.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(files.size_bytes());
    std::ranges::copy(std::as_bytes(files), reinterpret_cast<std::byte *>(CMSG_DATA(rights)));
    outgoing.header.msg_controllen = files.empty() ? 0 : CMSG_SPACE(files.size_bytes());

    while (sendmsg(socket, &outgoing.header, MSG_NOSIGNAL | MSG_DONTWAIT) < 0) {
        if (errno == EPIPE || errno == ECONNRESET) {
            return false;
        }
        if (errno == ETOOMANYREFS) {
            if (!double_open_file_limit()) {
                fail_for_open_files();
            }
        } else if (errno != EAGAIN && errno != EINTR) {
            fail_on_socket("write to");
        } else if (!pause_for(socket, POLLOUT, deadline)) {
            fail(GPUMEM_ERROR_TIMEOUT, "timed out: the socket is full, as nobody is reading it");
        }
    }
    return true;
}

std::optional<Received> receive_message(int socket, std::span<std::byte> message, size_t most_files,
                                        const Deadline &deadline) {
    Received received;
    received.files.reserve(most_files);
    while (!try_receiving(socket, message, most_files, received)) {
        if (!pause_for(socket, POLLIN, deadline)) {
            return std::nullopt;
        }
    }
    return received;
}

bool pause_for(int socket, short events, const Deadline &deadline) {
    // Another thread may take what this one is waiting for, or begin the process's exit.
    constexpr uint64_t longest_ns = 100'000'000;
    const uint64_t allowed_ns = std::min(deadline.time_to_sleep_ns(), longest_ns);
    if (allowed_ns == 0) {
        return false;
    }
    process::require_running();
    pollfd watched{socket, events, 0};
    const timespec timeout{0, static_cast<long>(allowed_ns)};
    if (ppoll(&watched, 1, &timeout, nullptr) < 0 && errno != EINTR) {
        fail(GPUMEM_ERROR_IO, "cannot watch the socket: ", system_error_text());
    }
    return true;
}

bool hangs_up(int socket, int timeout_ms) noexcept {
    pollfd watched{socket, POLLRDHUP, 0};
    int ready = 0;
    do {
        ready = poll(&watched, 1, timeout_ms);
    } while (ready < 0 && errno == EINTR);
    return ready > 0;
}

} // namespace gpumem::share
