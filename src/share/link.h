// A socket whose other end shows whether any process can still touch some memory. Nothing here
// needs CUDA.
#pragma once

#include "share/socket.h"

#include <chrono>

namespace gpumem::share {

/// The other end may be open in several processes, or on its way to one. It closes when the last
/// of them lets go or dies. But a dying process loses its sockets before the driver has stopped its
/// kernels. So a process that runs work on the memory joins the link, and leaves it when that work
/// has ended. One that vanishes without leaving counts until it is quite dead.
///
/// It has no lock, and never waits.
class Link {
public:
    explicit Link(PrivateDescriptor socket) noexcept : socket_(std::move(socket)) {}
    Link(Link &&) noexcept = default;
    Link &operator=(Link &&) = delete;
    ~Link() { leave(); }

    int socket() const noexcept { return socket_.get(); }

    // These two give false if the other end has closed.
    bool join();
    bool pass_turn();
    void leave() noexcept;
    /// The random number that it joined under, or 0.
    uint64_t own_id() const noexcept { return own_id_.value_or(0); }

    enum class State : uint8_t {
        open,
        closing, // the socket has closed, so it is always readable; a process is still dying
        ended
    };
    /// Reads what the other end has said.
    State listen();
    bool has_heard_a_leave() const noexcept { return has_heard_a_leave_; }
    /// Whether a turn has been heard since the last call.
    bool take_turn() noexcept { return std::exchange(has_heard_a_turn_, false); }

private:
    struct Member {
        uint64_t id;
        PrivateDescriptor state_file; // its /proc/self/stat, if that could be had
    };

    void read_notes();

    PrivateDescriptor socket_;
    std::optional<uint64_t> own_id_; // while this process has joined
    std::vector<Member> members_;
    std::optional<std::chrono::steady_clock::time_point> closed_at_;
    bool has_heard_a_leave_ = false;
    bool has_heard_a_turn_ = false;
};

} // namespace gpumem::share
