#include "share/link.h"

#include "base/error_store.h"

#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <unistd.h>

namespace gpumem::share {
namespace {

/// A member that called exec, or whose state cannot be read, never shows as dead.
constexpr auto longest_death = std::chrono::seconds(10);

struct Note {
    enum Kind : uint64_t { join = 1, leave, turn };
    uint64_t kind;
    uint64_t id;
};

/// An open /proc/self/stat names its process in any container, and on kernels that have no pidfd.
/// Each thread closes its files before it stops being counted there.
bool has_died(const PrivateDescriptor &state_file) noexcept {
    if (!state_file) {
        return false;
    }
    std::array<char, 1024> line{};
    if (pread(state_file.get(), line.data(), line.size() - 1, 0) <= 0) {
        return true;
    }
    // The name comes in brackets. After it, the state is field 1 and the count of threads field 18.
    const char *field = std::strrchr(line.data(), ')');
    if (field == nullptr || std::strlen(field) < 3) {
        return true;
    }
    const char state = field[2];
    for (int index = 0; index < 18 && field != nullptr; ++index) {
        field = std::strchr(field + 1, ' ');
    }
    return (state == 'Z' || state == 'X') &&
           (field == nullptr || std::strtol(field, nullptr, 10) <= 1);
}

/// A full socket has a reader that is stopped, and that must not stop this process.
bool send_note(int socket, Note note, std::span<const int> files = {}) {
    try {
        return send_message(socket, bytes_of(note), files);
    } catch (const Error &error) {
        if (error.status() != GPUMEM_ERROR_TIMEOUT) {
            throw;
        }
        return true;
    }
}

} // namespace

bool Link::join() {
    const uint64_t id = random_number(); // Process ids repeat from one container to the next.
    const Descriptor state_file(open("/proc/self/stat", O_RDONLY | O_CLOEXEC));
    if (!state_file && errno == EMFILE) {
        fail_for_open_files();
    }
    const int number = state_file.get();
    if (!send_note(socket(), {Note::join, id}, std::span(&number, state_file ? 1 : 0))) {
        return false;
    }
    own_id_ = id;
    return true;
}

bool Link::pass_turn() {
    return send_note(socket(), {Note::turn, own_id_.value_or(0)});
}

void Link::leave() noexcept {
    if (const std::optional<uint64_t> id = std::exchange(own_id_, {}); id && socket_) {
        deferring_errors([&] { send_note(socket(), {Note::leave, *id}); });
    }
}

void Link::read_notes() {
    while (!closed_at_) {
        members_.reserve(members_.size() + 1); // A note that has been read must not be lost.
        Note note{};
        std::optional<Received> received = receive_message(socket(), room_in(note), 1, Deadline(0));
        if (!received) {
            return;
        }
        if (received->size == 0) {
            closed_at_ = std::chrono::steady_clock::now();
        } else if (note.kind == Note::join) {
            members_.push_back({note.id, received->files.empty() ? PrivateDescriptor()
                                                                 : std::move(received->files[0])});
        } else if (note.kind == Note::leave) {
            std::erase_if(members_, [&](const Member &member) { return member.id == note.id; });
            has_heard_a_leave_ = true;
        } else if (note.kind == Note::turn) {
            has_heard_a_turn_ = true;
        }
    }
}

Link::State Link::listen() {
    read_notes();
    if (!closed_at_) {
        return State::open;
    }
    std::erase_if(members_, [](const Member &member) { return has_died(member.state_file); });
    return members_.empty() || std::chrono::steady_clock::now() - *closed_at_ > longest_death
               ? State::ended
               : State::closing;
}

} // namespace gpumem::share
