#include "share/offers.h"

#include "base/immortal.h"
#include "base/process.h"
#include "base/thread.h"
#include "pointer/pointers.h"
#include "share/send.h"

#include <fcntl.h>
#include <map>
#include <poll.h>

namespace gpumem::share {
namespace {

/// The reply to a ticket. After success, its one descriptor is a socket in which the message lies.
struct OwnersAnswer {
    gpumem_status_t status = GPUMEM_SUCCESS;
    std::array<char, 508> reason{};
};

std::string socket_name_of(const Ticket::OwnerName &owner) {
    return text("gpumem-offers-", Hex{owner[0]}, "-", Hex{owner[1]});
}

class Offers {
public:
    Ticket add(const Pointers::Held &held) {
        const std::lock_guard lock(mutex_);
        start();
        if (table_.size() >= size_to_prune_at_) {
            std::erase_if(table_, [](const auto &entry) { return entry.second.hold.expired(); });
            size_to_prune_at_ = 2 * table_.size() + 64;
        }
        // The address is no other pointer's for as long as the hold lasts.
        Entry &entry = table_[held.range.begin];
        if (entry.hold.expired()) {
            entry = {{.owner = name_, .address = held.range.begin, .number = random_number()},
                     held.context_memory,
                     held.range,
                     held.hold,
                     held.region};
        }
        return entry.ticket;
    }

private:
    static constexpr size_t usual_most_callers = 64;

    struct Entry {
        Ticket ticket;
        ContextMemory *context_memory = nullptr;
        Range range;
        std::weak_ptr<void> hold;
        RegionState *region = nullptr;
    };

    /// The mutex must be held.
    void start() {
        if (!has_thread_) {
            // With no room for a caller, a lack of memory would leave it unanswered for as long.
            callers_.reserve(usual_most_callers);
            watched_.reserve(usual_most_callers + 1);
            name_ = {random_number(), random_number()};
            listener_ = listen_at(socket_name_of(name_));
            keep_a_spare_descriptor();
            start_thread("gpumem-offers", [this] { serve(); });
            has_thread_ = true;
        }
    }

    void serve() noexcept {
        while (process::is_running()) {
            try {
                serve_those_ready();
            } catch (...) { // for want of memory or descriptors, which may pass
                std::this_thread::sleep_for(std::chrono::milliseconds(10));
            }
        }
        // The rest of the exit can take long, and nobody is to wait for it.
        callers_.clear();
        listener_ = {};
    }

    /// A caller that says nothing holds up no other.
    void serve_those_ready() {
        keep_a_spare_descriptor();
        callers_.reserve(callers_.size() + 1);
        watched_.clear();
        for (const PrivateDescriptor &caller : callers_) {
            watched_.push_back({caller.get(), POLLIN, 0});
        }
        watched_.push_back({listener_.get(), POLLIN, 0});
        poll(watched_.data(), watched_.size(), -1);

        const process::BackgroundWork work;
        for (size_t index = 0; index < callers_.size() && process::is_running(); ++index) {
            if (watched_[index].revents != 0) {
                answer(std::exchange(callers_[index], {}));
            }
        }
        std::erase_if(callers_, [](const PrivateDescriptor &caller) { return !caller; });
        if (watched_.back().revents != 0) {
            spare_ = {};
            if (PrivateDescriptor caller = accept_own_user(listener_.get())) {
                callers_.push_back(std::move(caller));
            }
        }
    }

    /// It is given up for each caller, which can then be told that there are no more.
    void keep_a_spare_descriptor() noexcept {
        if (!spare_) {
            spare_ = Descriptor(open("/", O_PATH | O_CLOEXEC));
        }
    }

    void answer(const PrivateDescriptor &caller) {
        OwnersAnswer answer;
        PrivateDescriptor message;
        try {
            Ticket ticket;
            const auto request = receive_message(caller.get(), room_in(ticket), 0, Deadline(0));
            if (!request || request->size != sizeof ticket) {
                refuse_message("what was sent to its owner is not a ticket");
            }
            const Outgoing item = find(ticket);
            auto [own_end, other_end] = make_socket_pair();
            send(own_end.get(), {&item, 1}, Deadline(0));
            message = std::move(other_end);
        } catch (...) {
            const Error error = Error::current();
            answer.status = error.status();
            std::string_view(error.what()).copy(answer.reason.data(), answer.reason.size());
        }
        const int file = message.get();
        send_message(caller.get(), bytes_of(answer), std::span(&file, message ? 1 : 0));
    }

    Outgoing find(const Ticket &ticket) {
        std::unique_lock lock(mutex_);
        const auto found = table_.find(ticket.address);
        if (found != table_.end() && found->second.ticket == ticket) {
            const Entry entry = found->second;
            lock.unlock();
            if (std::shared_ptr<void> hold = entry.hold.lock()) {
                if (entry.region != nullptr) { // An offer that nobody has taken up holds no region.
                    hold = entry.region->hold_for_other_process(std::move(hold), nullptr);
                }
                return {entry.context_memory, entry.range, {}, std::move(hold), nullptr};
            }
        }
        fail(GPUMEM_ERROR_NOT_FOUND, "it has freed the memory");
    }

    Mutex<LockRank::resources> mutex_;
    std::map<uint64_t, Entry> table_; // by address
    size_t size_to_prune_at_ = 0;
    Ticket::OwnerName name_{};
    bool has_thread_ = false;

    // Once it has started, these are the thread's own.
    PrivateDescriptor listener_;
    std::vector<PrivateDescriptor> callers_;
    std::vector<pollfd> watched_; // the callers, and then the listener
    Descriptor spare_;
};

void require_shareable(const Pointers::Held &held) {
    const auto check = [](const VirtualMemory &memory, const MappedPage & /*page*/) {
        memory.require_sharing();
    };
    if (!held.context_memory->visit_page_at(held.range.begin, check)) {
        refuse_slab();
    }
}

/// A status that would end this process means only that the owner can give nothing.
gpumem_status_t status_here(gpumem_status_t owners) noexcept {
    switch (owners) {
    case GPUMEM_ERROR_NOT_FOUND:
    case GPUMEM_ERROR_IO:
    case GPUMEM_ERROR_OUT_OF_RANGE:
    case GPUMEM_ERROR_OUT_OF_HOST_MEMORY:
    case GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY:
    case GPUMEM_ERROR_DRIVER:
        return owners;
    default:
        return GPUMEM_ERROR_DISCONNECTED;
    }
}

} // namespace

Ticket Ticket::decode(std::span<const std::byte> bytes) {
    Ticket ticket; // What a short one lacks stays as it should be.
    std::ranges::copy(bytes.first(std::min(bytes.size(), sizeof ticket)), room_in(ticket).begin());
    if (ticket.mark != expected_mark) {
        refuse_message("the ticket is not from gpumem_pointer_offer");
    }
    if (ticket.version != current_version) {
        fail(GPUMEM_ERROR_VERSION_MISMATCH, "the ticket has version ", ticket.version,
             ", and this gpumem reads version ", current_version);
    }
    if (bytes.size() != sizeof ticket) {
        refuse_message(text("the ticket has ", bytes.size(), " bytes in place of ", sizeof ticket));
    }
    return ticket;
}

Ticket offer_pointer(uint64_t address, CUstream stream) {
    static Immortal<Offers> offers;
    const Pointers::Held held = Pointers::hold(address, Pointers::Holding::also_until_freed);
    Stream(held.context_memory->streams().timelines(), stream).wait(Deadline::interruptible());
    if (held.region != nullptr) {
        held.region->require_open(nullptr);
    }
    require_shareable(held);
    return offers->add(held);
}

PrivateDescriptor ask_owner(const Ticket &ticket, const Deadline &deadline) {
    OwnersAnswer answer;
    std::optional<Received> received = Received();
    const PrivateDescriptor owner = connect_to_own_user(socket_name_of(ticket.owner), deadline);
    if (owner && send_message(owner.get(), bytes_of(ticket), {}, deadline)) {
        received = receive_message(owner.get(), room_in(answer), 1, deadline);
    }
    if (!received) {
        fail(GPUMEM_ERROR_TIMEOUT,
             "timed out: the process that offered the memory is not answering");
    }
    if (received->size == 0) {
        fail(GPUMEM_ERROR_DISCONNECTED,
             "the memory cannot be fetched: the process that offered it has ended, or is on "
             "another machine or in another network namespace");
    }
    if (received->size != sizeof answer) {
        refuse_message("its owner's answer is damaged");
    }
    if (answer.status != GPUMEM_SUCCESS) {
        answer.reason.back() = '\0';
        fail(status_here(answer.status),
             "the memory cannot be fetched from the process that offered it: ",
             answer.reason.data());
    }
    require_files(*received, 1);
    return std::move(received->files[0]);
}

} // namespace gpumem::share
