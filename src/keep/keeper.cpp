#include "keep/keeper.h"

#include "base/error.h"
#include "keep/protocol.h"
#include "share/link.h"

#include <fcntl.h>
#include <map>
#include <numeric>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

namespace gpumem::keep {
namespace {

using share::PrivateDescriptor;

void require_file_count(const std::vector<PrivateDescriptor> &files, size_t least, size_t most) {
    if (files.size() < least) { // Some sandboxes do not say what they have dropped.
        share::blame_open_file_limit();
    }
    if (files.size() < least || files.size() > most) {
        share::refuse_message(text("it came with ", files.size(), " descriptors"));
    }
}

/// A keeper that had used up its descriptors could give nothing back.
void require_room_to_answer() {
    std::array<Descriptor, 12> spares;
    for (Descriptor &spare : spares) {
        if (spare = Descriptor(open("/", O_RDONLY | O_CLOEXEC)); !spare) {
            share::fail_to_open("room for an answer");
        }
    }
}

class Keeper {
public:
    struct Reply {
        Answer answer;
        PrivateDescriptor parcel;
        std::vector<int> files;
    };

    void answer(const Question &question, std::vector<PrivateDescriptor> &files, Reply &reply) {
        const std::string name(text_in(question.name));
        if (name.size() > longest_name || (name.empty() && question.kind != Question::list)) {
            share::refuse_message(text("its name has ", name.size(), " bytes"));
        }
        switch (question.kind) {
        case Question::keep:
            require_file_count(files, 2, 3);
            store(name, question.process, files);
            break;
        case Question::recover:
            require_file_count(files, 1, 1);
            meet(question.process, std::move(files[0]));
            give(name, question, reply);
            break;
        case Question::tear:
            require_file_count(files, 0, 0);
            tear(name, question.process);
            break;
        case Question::discard:
            require_file_count(files, 0, 0);
            states_.erase(name);
            break;
        case Question::list:
            require_file_count(files, 0, 0);
            list_after(name, reply.answer);
            break;
        default:
            share::refuse_message(text("it is of the unknown kind ", question.kind));
        }
    }

private:
    struct Kept {
        share::Parcel parcel; // of which a torn state has only the device
        PrivateDescriptor journal;
        uint64_t writer = 0; // the last process that kept or recovered it
        bool is_torn = false;
    };

    /// Each question brings its process's one link, and the first is enough.
    void meet(uint64_t process, PrivateDescriptor link) {
        if (share::unix_socket_type(link.get()) != SOCK_SEQPACKET) {
            share::refuse_message("its first descriptor is not a link");
        }
        if (processes_.try_emplace(process, std::move(link)).second) {
            for (auto each = processes_.begin(); each != processes_.end();) {
                const bool has_died = each->second.listen() == share::Link::State::ended;
                each = has_died ? processes_.erase(each) : std::next(each);
            }
        }
    }

    bool is_alive(uint64_t process) {
        const auto found = processes_.find(process);
        return found != processes_.end() && found->second.listen() != share::Link::State::ended;
    }

    void store(const std::string &name, uint64_t process, std::vector<PrivateDescriptor> &files) {
        meet(process, std::move(files[0]));
        if (share::unix_socket_type(files[1].get()) != SOCK_SEQPACKET) {
            share::refuse_message("its second descriptor is not a socket with a parcel");
        }
        Kept kept{share::Parcel::receive(files[1].get(), Deadline(0)), {}, process};
        if (kept.parcel.manifest.is_paired) {
            share::refuse_message("its memory is paired");
        }
        if (files.size() == 3) {
            if (struct stat facts{};
                fstat(files[2].get(), &facts) != 0 || !S_ISREG(facts.st_mode)) {
                share::refuse_message("its third descriptor is not a journal");
            }
            kept.journal = std::move(files[2]);
        }
        require_room_to_answer();
        states_.insert_or_assign(name, std::move(kept));
    }

    void give(const std::string &name, const Question &question, Reply &reply) {
        const auto found = states_.find(name);
        if (found == states_.end()) {
            return;
        }
        Kept &kept = found->second;
        const bool is_own = kept.writer == question.process;
        describe(kept, reply.answer);
        if (kept.is_torn) {
            reply.answer.outcome = Answer::torn;
        } else if (kept.parcel.manifest.device != question.device) {
            reply.answer.outcome = Answer::elsewhere;
        } else if (!is_own && is_alive(kept.writer)) {
            reply.answer.outcome = Answer::busy;
        } else {
            reply.parcel = pack(kept.parcel);
            reply.files.push_back(reply.parcel.get());
            if (kept.journal) {
                reply.files.push_back(kept.journal.get());
            }
            reply.answer.outcome = is_own ? Answer::found_own : Answer::found;
            kept.writer = question.process;
        }
    }

    static PrivateDescriptor pack(const share::Parcel &parcel) {
        share::ParcelWriter writer;
        for (const auto *files : {&parcel.pages, &parcel.holds}) {
            for (const PrivateDescriptor &file : *files) {
                writer.add_borrowed(file.get());
            }
        }
        auto [packing_end, unpacking_end] = share::make_socket_pair();
        writer.send(packing_end.get(), parcel.manifest, Deadline(0));
        return std::move(unpacking_end);
    }

    /// The pages go, as the program needs the room for its checkpoint.
    void tear(const std::string &name, uint64_t process) {
        const auto found = states_.find(name);
        if (found != states_.end() && found->second.writer == process) {
            Kept torn{{}, {}, process, true};
            torn.parcel.manifest.device = found->second.parcel.manifest.device;
            found->second = std::move(torn);
        }
    }

    void list_after(const std::string &name, Answer &answer) const {
        if (const auto next = states_.upper_bound(name); next != states_.end()) {
            describe(next->second, answer);
            put_text(answer.text, next->first);
            answer.outcome = Answer::found;
        }
    }

    static void describe(const Kept &kept, Answer &answer) noexcept {
        const share::Manifest &manifest = kept.parcel.manifest;
        answer.device = manifest.device;
        answer.size = std::reduce(manifest.page_sizes.begin(), manifest.page_sizes.end());
    }

    std::map<std::string, Kept> states_;
    std::map<uint64_t, share::Link> processes_;
};

/// False if the question has not come yet. No asker can make the keeper fail or wait.
bool converse(Keeper &keeper, int connection) noexcept {
    Keeper::Reply reply;
    try {
        Question question;
        std::optional<share::Received> received = share::receive_message(
            connection, share::room_in(question), Question::most_files, Deadline(0));
        if (!received) {
            return false;
        }
        question.greeting.check(*received, sizeof question);
        keeper.answer(question, received->files, reply);
    } catch (...) {
        const Error error = Error::current();
        // These two could only be about the parcel, which should have been there whole.
        const bool is_missing =
            error.status() == GPUMEM_ERROR_TIMEOUT || error.status() == GPUMEM_ERROR_DISCONNECTED;
        reply = {};
        reply.answer.status = is_missing ? GPUMEM_ERROR_INVALID_MESSAGE : error.status();
        put_text(reply.answer.text, is_missing ? "the message has no parcel" : error.what());
    }
    try {
        share::send_message(connection, share::bytes_of(reply.answer), reply.files);
    } catch (...) { // NOLINT(bugprone-empty-catch): the asker hears the connection close
    }
    return true;
}

/// False if there is no descriptor for it now.
bool admit(int listener, PrivateDescriptor &place) noexcept {
    try {
        place = share::accept_own_user(listener);
        return true;
    } catch (...) {
        return false;
    }
}

void require_listener(int listener, int stop) {
    int is_listening = 0;
    socklen_t size = sizeof is_listening;
    if (share::unix_socket_type(listener) != SOCK_SEQPACKET ||
        getsockopt(listener, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &size) != 0 ||
        is_listening == 0) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "descriptor ", listener,
             " is not a listening Unix socket of type SOCK_SEQPACKET");
    }
    if (fcntl(stop, F_GETFD) < 0) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "descriptor ", stop, " is not open");
    }
    fcntl(listener, F_SETFL, fcntl(listener, F_GETFL) | O_NONBLOCK);
}

} // namespace

void serve(int listener, int stop) {
    // Each lasts for one question. Later ones wait in the listener's queue. They take no host
    // memory, so that a shortage can be answered.
    constexpr size_t most_connections = 256;
    constexpr int pause_ms = 10;
    require_listener(listener, stop);
    Keeper keeper;
    std::array<PrivateDescriptor, most_connections> connections; // the open ones first
    size_t count = 0;
    std::array<pollfd, 2 + most_connections> watched{};
    for (bool has_room = true;;) {
        watched[0] = {stop, POLLIN, 0};
        watched[1] = {has_room && count < most_connections ? listener : -1, POLLIN, 0};
        for (size_t index = 0; index < count; ++index) {
            watched[2 + index] = {connections[index].get(), POLLIN, 0};
        }
        poll(watched.data(), 2 + count, has_room ? -1 : pause_ms);
        if (watched[0].revents != 0) {
            return;
        }
        for (size_t index = count; index-- > 0;) {
            if (watched[2 + index].revents != 0 && converse(keeper, connections[index].get())) {
                connections[index] = {};
                connections[index] = std::move(connections[--count]);
            }
        }
        has_room = watched[1].revents == 0 || admit(listener, connections[count]);
        count += count < most_connections && connections[count] ? 1 : 0;
    }
}

} // namespace gpumem::keep
