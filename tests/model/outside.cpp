// Operations of other code: work through raw addresses, and memory that gpumem does not own.
#include "model/operations.h"

#include <algorithm>
#include <memory>

namespace gpumem::testing::model {
namespace {

void fill_by_driver(Actor &actor, const Span &span, void *address, CUstream stream) {
    const std::uint32_t word = actor.any();
    actor.apply_fill(span, word, sizeof word);
    actor.drive([&] {
        return cuda().cuMemsetD32Async(device_pointer(address), word, span.size / sizeof word,
                                       stream);
    });
}

void fill_in_scope(Actor &actor) {
    const Piece piece = actor.pick_piece(actor.pick_writable(), sizeof(std::uint32_t));
    const Lane lane = actor.pick_raw_lane();
    // The driver refuses a fill that crosses from one mapped page of pinned memory into the next.
    if (piece.span.size == 0 || piece.span.storage->kind == GPUMEM_MEMORY_PINNED) {
        return;
    }
    const Scope scope(actor, piece, GPUMEM_ACCESS_READ_WRITE, lane);
    fill_by_driver(actor, piece.span, scope.address, lane.raw);
    if (actor.recording != nullptr || !actor.one_in(4)) {
        scope.end(actor, lane);
        return;
    }
    // Only the event tells gpumem of the fill.
    const Lane &other = actor.one_of(actor.stage.lanes);
    BriefEvent event;
    MUST(gpumem_event_create, other.account->context, nullptr, event.out());
    MUST(gpumem_event_record, event, lane.handle);
    MUST(gpumem_stream_wait_event, other.handle, event);
    scope.end(actor, other);
}

void copy_in_one_scope(Actor &actor, const Piece &to, const Piece &from, const Lane &lane) {
    BriefBuffer destination;
    BriefBuffer source;
    MUST(gpumem_buffer_slice, to.handle, to.offset, to.span.size, destination.out());
    MUST(gpumem_buffer_slice, from.handle, from.offset, from.span.size, source.out());
    std::array<gpumem_use_t, 2> uses{{{destination, GPUMEM_ACCESS_READ_WRITE, 0, nullptr},
                                      {source, GPUMEM_ACCESS_READ, 0, nullptr}}};
    MUST(gpumem_use_begin, uses.data(), uses.size(), lane.handle);
    actor.apply_copy(to.span, from.span);
    copy_by_driver(actor, uses[0].address, uses[1].address, to.span.size, lane);
    MUST(gpumem_use_end, uses.data(), uses.size(), lane.handle);
}

void copy_in_scope(Actor &actor) {
    const auto [to, from] = actor.pick_pair();
    const Lane lane = actor.pick_raw_lane();
    // The driver does not queue a copy from host to host.
    if (to.span.size == 0 || (to.span.storage->kind != GPUMEM_MEMORY_DEVICE &&
                              from.span.storage->kind != GPUMEM_MEMORY_DEVICE)) {
        return;
    }
    if (actor.one_in(2)) {
        copy_in_one_scope(actor, to, from, lane);
        return;
    }
    const Scope destination(actor, to, GPUMEM_ACCESS_READ_WRITE, lane);
    const Scope source(actor, from, GPUMEM_ACCESS_READ, lane);
    actor.apply_copy(to.span, from.span);
    copy_by_driver(actor, destination.address, source.address, to.span.size, lane);
    destination.end(actor, lane);
    source.end(actor, lane);
}

void use_address(Actor &actor) {
    View &view = actor.pick_view([](const View &) { return true; });
    const Storage &storage = *view.span.storage;
    void *address = nullptr;
    if (storage.kind != GPUMEM_MEMORY_DEVICE && view.span.size != 0 && actor.one_in(2)) {
        MUST(gpumem_buffer_get_host_address, view.handle, &address);
    } else {
        MUST(gpumem_buffer_get_address, view.handle, &address);
    }
    if (view.span.size == 0) {
        actor.require(address == nullptr, "an empty buffer's address is NULL");
        return;
    }
    actor.require(view.address == nullptr || view.address == address, "an address stays");
    actor.require((device_pointer(address) - view.span.offset) % storage.alignment == 0,
                  "a buffer is aligned as asked");
    view.address = static_cast<std::uint8_t *>(address);

    // A fault may take managed memory away at any moment.
    if (storage.kind == GPUMEM_MEMORY_PINNED ||
        (storage.kind == GPUMEM_MEMORY_MANAGED && !actor.stage.will_fault)) {
        const Piece seen = actor.pick_piece(view);
        actor.compare(seen.span, seen.address);
        if (!view.is_read_only && actor.one_in(2)) {
            const Piece changed = actor.pick_piece(view);
            const Bytes bytes = actor.random_bytes(changed.span.size);
            changed.span.store(bytes.data());
            std::copy(bytes.begin(), bytes.end(), changed.address);
        }
    }
}

Ticket &lease_out(Actor &actor, View &view) {
    Ticket &ticket = actor.tickets.emplace_back();
    view.lease = {&ticket, [](Ticket *ended) { ended->is_due = true; }};
    return ticket;
}

// The thread's borrows overlap one another, and those freed earlier with their work in flight.
void wrap_foreign_memory(Actor &actor) {
    const Lane &lane = actor.one_of(actor.stage.raw_lanes);
    gpumem_context_t context = actor.one_of(actor.stage.accounts)->context;
    const std::uint32_t kind = memory_kinds.at(actor.one_in(8) ? 2 : actor.below(2));
    View all{nullptr, actor.foreign.at(kind)};
    all.address = static_cast<std::uint8_t *>(actor.stage.neighbour.memory.at(kind)) +
                  actor.index * Neighbour::bytes_per_thread;
    const Piece piece = actor.pick_piece(all, sizeof(std::uint32_t));
    if (piece.span.size == 0) {
        return;
    }
    View view{nullptr, piece.span, GPUMEM_OWNERSHIP_BORROWED};
    view.address = piece.address;
    view.is_read_only = actor.one_in(4);
    auto options = sized<gpumem_foreign_options_t>();
    options.flags = view.is_read_only ? GPUMEM_BUFFER_READ_ONLY : 0;

    BriefEvent produced;
    if (actor.one_in(3)) {
        gpumem_buffer_t handed_back = nullptr;
        MUST(gpumem_buffer_borrow, context, piece.address, piece.span.size, nullptr, &handed_back);
        MUST(gpumem_buffer_free, handed_back);
        fill_by_driver(actor, piece.span, piece.address, lane.raw);
        if (actor.one_in(2)) {
            options.producer_stream = lane.handle;
        } else {
            MUST(gpumem_event_create, context, nullptr, produced.out());
            MUST(gpumem_event_record, produced, lane.handle);
            options.producer_event = produced;
        }
    }
    if (actor.one_in(2)) {
        MUST(gpumem_buffer_borrow, context, piece.address, piece.span.size, &options, &view.handle);
    } else {
        view.ownership = GPUMEM_OWNERSHIP_ADOPTED;
        Ticket &ticket = lease_out(actor, view);
        MUST(gpumem_buffer_adopt, context, piece.address, piece.span.size, &options, Ticket::punch,
             &ticket, &view.handle);
        ticket.is_accepted = true;
    }
    actor.keep(std::move(view));
}

void register_host_memory(Actor &actor) {
    // The driver pins whole pages, so no two registrations may share one.
    constexpr std::size_t page = 4 * KiB;
    const std::size_t size = actor.size_up_to(2 * page);
    Bytes &memory = actor.registered_memory.emplace_back(actor.random_bytes(3 * page));
    void *address = memory.data();
    std::size_t room = memory.size();
    std::align(page, 2 * page, address, room);

    View view{nullptr, new_span(nullptr, GPUMEM_MEMORY_PINNED, size), GPUMEM_OWNERSHIP_REGISTERED};
    view.address = static_cast<std::uint8_t *>(address);
    view.span.store(view.address);
    Ticket &ticket = lease_out(actor, view);
    MUST(gpumem_buffer_register, actor.one_of(actor.stage.accounts)->context, address, size,
         nullptr, Ticket::punch, &ticket, &view.handle);
    ticket.is_accepted = true;
    actor.keep(std::move(view));
}

} // namespace

Scope::Scope(Actor &actor, const Piece &piece, std::uint32_t wanted, const Lane &lane)
    : access(wanted) {
    MUST(gpumem_buffer_slice, piece.handle, piece.offset, piece.span.size, slice.out());
    MUST(gpumem_buffer_begin_use, slice, access, lane.handle, &address);
}

void Scope::end(Actor &actor, const Lane &lane) const {
    MUST(gpumem_buffer_end_use, slice, access, lane.handle);
}

void copy_by_driver(Actor &actor, void *destination, const void *source, std::size_t size,
                    const Lane &lane) {
    actor.drive([&] {
        return cuda().cuMemcpyAsync(device_pointer(destination), device_pointer(source), size,
                                    lane.raw);
    });
}

Operations outside_operations() {
    return {
        {"fill in a scope", 1500, fill_in_scope, Nature::queues},
        {"copy in a scope", 1500, copy_in_scope, Nature::queues},
        {"use an address", 2500, use_address},
        {"wrap foreign memory", 800, wrap_foreign_memory},
        {"register host memory", 20, register_host_memory},
    };
}

} // namespace gpumem::testing::model
