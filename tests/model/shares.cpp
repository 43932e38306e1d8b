// Operations that send memory to this same process, which then has it mapped twice. Work on the two
// mappings is ordered only by the sending, the turns and the receiver's free.
#include "model/operations.h"

#include <sys/socket.h>
#include <unistd.h>

namespace gpumem::testing::model {
namespace {

constexpr std::uint64_t turn_patience = 20'000 * millisecond;

class Post {
public:
    explicit Post(Actor &actor) {
        const int type = actor.one_in(2) ? SOCK_STREAM : SOCK_SEQPACKET;
        actor.require(socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends_.data()) == 0,
                      "the test can make a socket");
    }
    Post(const Post &) = delete;
    Post &operator=(const Post &) = delete;
    ~Post() {
        close(ends_[0]);
        close(ends_[1]);
    }

    int socket() const { return ends_[0]; }

    Buffer receive(Actor &actor) const {
        Buffer buffer;
        MUST(gpumem_buffer_receive, actor.one_of(actor.stage.accounts)->context, ends_[1], nullptr,
             buffer.out());
        return buffer;
    }

private:
    std::array<int, 2> ends_{};
};

bool can_be_sent(const Storage &storage) {
    return storage.kind == GPUMEM_MEMORY_DEVICE && storage.account && !storage.account->uses_slabs;
}

// The model counts on the owner having heard that the receiver has let go. A trim sees to that.
class Settling {
public:
    explicit Settling(const Storage &storage) : account_(storage.account) {}
    Settling(const Settling &) = delete;
    Settling &operator=(const Settling &) = delete;
    ~Settling() { gpumem_context_trim(account_->context, UINT64_MAX); }

private:
    std::shared_ptr<Account> account_;
};

Piece pick_sendable(Actor &actor) {
    return actor.pick_piece(actor.pick_view([](const View &view) {
        return can_be_sent(*view.span.storage) && !view.is_common && !view.is_read_only;
    }));
}

void send_piece(Actor &actor) {
    const Piece piece = pick_sendable(actor);
    const Settling settling(*piece.span.storage);
    const Post post(actor);
    Buffer slice;
    MUST(gpumem_buffer_slice, piece.handle, piece.offset, piece.span.size, slice.out());
    const Bytes metadata = actor.random_bytes(actor.below(100));
    const bool is_read_only = actor.one_in(3);
    const gpumem_send_options_t options{sizeof options,
                                        is_read_only ? std::uint32_t{GPUMEM_SHARE_READ_ONLY} : 0, 0,
                                        metadata.data(), metadata.size()};
    MUST(gpumem_buffer_send, slice, post.socket(), &options);
    Buffer received = post.receive(actor);

    Bytes arrived(100);
    std::size_t size = 0;
    MUST_ALWAYS(gpumem_buffer_get_metadata, received, arrived.data(), arrived.size(), &size);
    arrived.resize(size);
    actor.require(arrived == metadata, "metadata comes along");
    if (actor.one_in(3)) {
        MUST(gpumem_buffer_send, received, post.socket(), nullptr);
        received = post.receive(actor);
    }
    const Piece there{received, 0, piece.span, nullptr};
    actor.read_and_compare(there);
    if (is_read_only) {
        MUST_REFUSE(GPUMEM_ERROR_READ_ONLY, gpumem_buffer_write, received, 0, arrived.data(), 0);
    } else {
        fill_piece(actor, there, 1);
    }
}

void take_turns(Actor &actor) {
    const Piece piece = pick_sendable(actor);
    const Settling settling(*piece.span.storage);
    const Post post(actor);
    Buffer slice;
    MUST(gpumem_buffer_slice, piece.handle, piece.offset, piece.span.size, slice.out());
    std::array<Buffer, 2> sides;
    MUST(gpumem_buffer_send_paired, slice, post.socket(), nullptr, sides[1].out());
    sides[0] = post.receive(actor);
    for (std::size_t turn = 0, turns = 2 + actor.below(3); turn < turns; ++turn) {
        const Piece side{sides.at(turn % 2), 0, piece.span, nullptr};
        // The other side is on the same device, so its fault may show as its leaving.
        const gpumem_status_t status = ATTEMPT(gpumem_buffer_take_over, side.handle, turn_patience);
        if (status == GPUMEM_ERROR_DISCONNECTED && actor.stage.fault_is_queued) {
            throw Faulted();
        }
        actor.require_status(status, GPUMEM_SUCCESS);
        actor.read_and_compare(side);
        fill_piece(actor, side, 1);
        if (actor.one_in(2)) {
            MUST(gpumem_buffer_hand_over, side.handle);
        } else {
            MUST(gpumem_buffer_hand_over_async, side.handle);
        }
    }
}

void send_pointer(Actor &actor) {
    if (actor.pointers.empty()) {
        return;
    }
    const RawPointer &pointer = actor.one_of(actor.pointers);
    if (can_be_sent(*pointer.span.storage)) {
        const Settling settling(*pointer.span.storage);
        const Post post(actor);
        MUST(gpumem_pointer_send, pointer.address, post.socket(), nullptr, pointer.lane->raw);
        actor.read_and_compare({post.receive(actor), 0, pointer.span, nullptr});
    }
}

void offer_pointer(Actor &actor) {
    if (actor.pointers.empty()) {
        return;
    }
    const RawPointer &pointer = actor.one_of(actor.pointers);
    if (can_be_sent(*pointer.span.storage)) {
        const Settling settling(*pointer.span.storage);
        Bytes ticket(GPUMEM_TICKET_SIZE);
        MUST(gpumem_pointer_offer, pointer.address, pointer.lane->raw, ticket.data(),
             ticket.size());
        for (std::size_t left = actor.below(3); left != 0; --left) {
            Buffer fetched;
            MUST(gpumem_buffer_fetch, actor.one_of(actor.stage.accounts)->context, ticket.data(),
                 ticket.size(), nullptr, fetched.out());
            actor.read_and_compare({fetched, 0, pointer.span, nullptr});
        }
    }
}

} // namespace

Operations share_operations() {
    return {
        {"send a buffer", 10, send_piece},
        {"take turns", 10, take_turns},
        {"send a pointer", 10, send_pointer},
        {"offer a pointer", 10, offer_pointer},
    };
}

} // namespace gpumem::testing::model
