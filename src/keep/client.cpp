#include "keep/client.h"

#include "base/error.h"
#include "base/immortal.h"
#include "base/setting_text.h"
#include "share/link.h"

#include <cstring>
#include <fcntl.h>
#include <map>
#include <sys/un.h>

namespace gpumem::keep {
namespace {

using share::PrivateDescriptor;

/// How a keeper tells that this process is quite dead. The link is joined once, and never left.
struct Presence {
    explicit Presence(std::pair<PrivateDescriptor, PrivateDescriptor> ends)
        : link(std::move(ends.first)), keepers_end(std::move(ends.second)),
          for_children(fcntl(link.socket(), F_DUPFD_CLOEXEC, 0)) {
        if (!for_children) {
            share::fail_to_open("a link to the keeper");
        }
        link.join();
    }

    share::Link link;
    PrivateDescriptor keepers_end;
    /// A forked child keeps this one, as it keeps the driver's. While those are open, the work that
    /// a dead parent had queued may go on running.
    Descriptor for_children;
};

struct Askers {
    Mutex<LockRank::whole_operation> mutex;    // so that claims change in the keeper's order
    std::map<std::string, Presence> presences; // by the keeper's address
    std::map<std::string, std::weak_ptr<Claim>> claims;

    const Presence &presence_for(const std::string &address) {
        const auto found = presences.find(address);
        return found != presences.end()
                   ? found->second
                   : presences.try_emplace(address, share::make_socket_pair()).first->second;
    }
};

Askers &askers() noexcept {
    static Immortal<Askers> instance;
    return *instance;
}

[[noreturn]] void fail_for_ended_keeper() {
    fail(GPUMEM_ERROR_DISCONNECTED, "the keeper has ended, or could not answer");
}

} // namespace

std::string checked_name(const char *name) {
    const size_t size = name == nullptr ? 0 : strnlen(name, longest_name + 1);
    if (size == 0) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "`name` is ", name == nullptr ? "NULL" : "empty");
    }
    if (size > longest_name) {
        fail(GPUMEM_ERROR_OUT_OF_RANGE, "the name has more than ", longest_name,
             " bytes, which is the limit");
    }
    return name;
}

std::optional<Connection> Connection::open() {
    std::optional<std::string> name = read_setting("GPUMEM_KEEPER");
    if (!name) {
        return std::nullopt;
    }
    if (!name->starts_with('@') || name->size() > sizeof(sockaddr_un::sun_path)) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT,
             "GPUMEM_KEEPER is not a keeper's address. Leave it for `gpumem run` to set");
    }
    try {
        PrivateDescriptor socket = share::connect_to_own_user(name->substr(1), Deadline::never());
        return socket ? std::optional(Connection(std::move(socket), std::move(*name)))
                      : std::nullopt;
    } catch (const Error &error) {
        throw error.prefixed("cannot reach the keeper: ");
    }
}

Connection::Reply Connection::ask(Question::Kind kind, const std::string &name,
                                  std::vector<int> files, const share::DeviceUuid &device) {
    Question question{.greeting = {}, .kind = kind, .device = device};
    put_text(question.name, name);
    if (kind == Question::list) {
        Reply reply = exchange(question, files);
        reply.require_success();
        return reply;
    }
    const std::lock_guard lock(askers().mutex);
    if (kind != Question::discard) {
        const Presence &presence = askers().presence_for(address_);
        question.process = presence.link.own_id();
        if (kind != Question::tear) {
            files.insert(files.begin(), presence.keepers_end.get());
        }
    }

    // If the answer is lost, the keeper may have acted, so the earlier claim ends first.
    const auto entry = askers().claims.try_emplace(name).first;
    const auto claim = std::make_shared<Claim>(true);
    const std::shared_ptr<Claim> earlier = entry->second.lock();
    const bool was_claimed = earlier && earlier->exchange(false);
    Reply reply = exchange(question, files);
    const uint64_t outcome = reply.answer.outcome;
    if (reply.answer.status != GPUMEM_SUCCESS || outcome == Answer::elsewhere) {
        if (was_claimed) {
            *earlier = true;
        }
    } else if (kind == Question::keep || outcome == Answer::found || outcome == Answer::found_own) {
        entry->second = claim;
        reply.claim = claim;
    } else {
        askers().claims.erase(entry);
    }
    reply.require_success();
    return reply;
}

Connection::Reply Connection::exchange(const Question &question, std::span<const int> files) const {
    if (!share::send_message(socket_.get(), share::bytes_of(question), files, Deadline::never())) {
        fail_for_ended_keeper();
    }
    Reply reply;
    std::optional<share::Received> received = share::receive_message(
        socket_.get(), share::room_in(reply.answer), Answer::most_files, Deadline::never());
    if (!received || received->size == 0) {
        fail_for_ended_keeper();
    }
    reply.answer.greeting.check(*received, sizeof reply.answer);
    reply.files = std::move(received->files);
    return reply;
}

void Connection::Reply::require_success() const {
    if (answer.status != GPUMEM_SUCCESS) {
        // The keeper's exit is not this process's, and it has no device to fault.
        fail(is_fatal(answer.status) ? GPUMEM_ERROR_DISCONNECTED : answer.status,
             "the keeper has refused: ", text_in(answer.text));
    }
}

} // namespace gpumem::keep
