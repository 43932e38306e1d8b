// Small messages with descriptors, over a Unix socket. The socket may be blocking or not.
#pragma once

#include "base/deadline.h"
#include "share/descriptors.h"

#include <optional>
#include <span>

namespace gpumem::share {

/// Linux takes three more.
inline constexpr size_t most_files_in_a_message = 250;

/// Two connected ends that keep messages whole.
std::pair<PrivateDescriptor, PrivateDescriptor> make_socket_pair();

/// For a name or a number that no other process has.
uint64_t random_number();

// These three are for a socket with an abstract name, which goes when its process does. Anybody
// can reach such a name, or take it, so each side asks the system who the other is.
PrivateDescriptor listen_at(const std::string &name);
/// None if nobody is calling, or if it is another user, who is turned away.
PrivateDescriptor accept_own_user(int listener);
/// None if nobody listens there. Throws UNSUPPORTED if another user does.
PrivateDescriptor connect_to_own_user(const std::string &name, const Deadline &deadline);

/// SOCK_STREAM or its like, or 0 if it is not a Unix socket.
int unix_socket_type(int socket) noexcept;

/// False if the other end has gone. Throws TIMEOUT if the socket stays full. Nothing is sent then.
bool send_message(int socket, std::span<const std::byte> message, std::span<const int> files,
                  const Deadline &deadline = Deadline(0));

struct Received {
    size_t size =
        0; // 0 if the other end has gone; more than was asked for if the message is longer
    std::vector<PrivateDescriptor> files;
    bool had_more_files = false; // than were asked for; those have been closed
    bool lost_files = false;     // which the system dropped, for want of room in this process
};
/// Nothing if the time runs out.
std::optional<Received> receive_message(int socket, std::span<std::byte> message, size_t most_files,
                                        const Deadline &deadline);

/// Returns once `poll` gives one of the events or an error, or after a short while. False if the
/// time has run out.
bool pause_for(int socket, short events, const Deadline &deadline);

/// Whether the other end has gone, or goes in that time; -1 is no limit. Takes no message.
bool hangs_up(int socket, int timeout_ms) noexcept;

template <typename Struct>
std::span<const std::byte> bytes_of(const Struct &value) noexcept {
    return std::as_bytes(std::span(&value, 1));
}

template <typename Struct>
std::span<std::byte> room_in(Struct &value) noexcept {
    return std::as_writable_bytes(std::span(&value, 1));
}

} // namespace gpumem::share
