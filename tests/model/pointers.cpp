// Operations on pointers without handles. Their bytes come from buffers and go back to buffers.
#include "model/operations.h"

#include <algorithm>

namespace gpumem::testing::model {
namespace {

void free_pointer(Actor &actor, std::size_t place) {
    actor.judge_free(CALL(gpumem_pointer_free_async, take_out(actor.pointers, place).address));
}

void drop_private_pool(Actor &actor) {
    FREE(private_pool, std::exchange(actor.private_pool, nullptr));
}

void renew_private_pool(Actor &actor) {
    drop_private_pool(actor);
    MUST(gpumem_private_pool_create, actor.stage.accounts[1]->context, &actor.private_pool);
}

// The operations keep to what is right in stream order, and so is right in device order too.
gpumem_status_t allocate_in_either_order(Actor &actor, gpumem_context_t context, std::size_t size,
                                         CUstream raw, void **out) {
    if (actor.one_in(3)) {
        return ATTEMPT(gpumem_pointer_alloc, context, size, raw, out);
    }
    auto options = sized<gpumem_pointer_options_t>();
    options.flags = actor.one_in(4) ? 0 : GPUMEM_POINTER_DEVICE_ORDERED;
    return ATTEMPT(gpumem_pointer_alloc_with_options, context, size, raw,
                   actor.one_in(10) ? nullptr : &options, out);
}

void allocate_pointer(Actor &actor) {
    if (actor.pointers.size() >= 6) {
        free_pointer(actor, actor.below(actor.pointers.size()));
    }
    const Piece piece = actor.pick_piece(actor.pick_readable());
    const std::size_t size = piece.span.size;
    const Lane &lane = actor.one_of(actor.stage.raw_lanes);
    const bool is_private = actor.private_pool != nullptr && actor.one_in(3);
    const auto &account = is_private ? actor.stage.accounts[1] : actor.one_of(actor.stage.accounts);
    void *address = nullptr;
    const gpumem_status_t status =
        is_private
            ? ATTEMPT(gpumem_private_pool_alloc, actor.private_pool, size, lane.raw, &address)
            : allocate_in_either_order(actor, account->context, size, lane.raw, &address);
    if (!actor.is_granted(status, *account) || size == 0) {
        actor.require(address == nullptr, "no bytes give no pointer");
        return;
    }
    actor.require(device_pointer(address) % 256 == 0, "a pointer is aligned to 256 bytes");
    actor.pointers.push_back(
        {address, new_span(account, GPUMEM_MEMORY_DEVICE, size), &lane, is_private});

    const Scope source(actor, piece, GPUMEM_ACCESS_READ, lane);
    actor.apply_copy(actor.pointers.back().span, piece.span);
    copy_by_driver(actor, address, source.address, size, lane);
    source.end(actor, lane);
}

void copy_from_pointer(Actor &actor) {
    if (actor.pointers.empty()) {
        return;
    }
    const std::size_t place = actor.below(actor.pointers.size());
    RawPointer &pointer = actor.pointers[place];
    Piece piece = actor.pick_piece(actor.pick_writable());
    piece.span.size = std::min(piece.span.size, pointer.span.size);
    if (piece.span.size == 0) {
        return;
    }
    const Lane &lane = actor.one_of(actor.stage.raw_lanes);
    if (&lane != pointer.lane) {
        BriefEvent written;
        MUST(gpumem_event_create, lane.account->context, nullptr, written.out());
        MUST(gpumem_event_record, written, pointer.lane->handle);
        MUST(gpumem_stream_wait_event, lane.handle, written);
        MUST(gpumem_pointer_note_use, pointer.address, lane.raw);
        // Once freed, such a block stays live until gpumem sees that the other stream is done.
        if (std::exchange(pointer.is_private, false)) {
            pointer.span.storage->account->most_live_bytes[GPUMEM_MEMORY_DEVICE] +=
                pointer.span.size;
        }
    }
    const Scope destination(actor, piece, GPUMEM_ACCESS_READ_WRITE, lane);
    actor.apply_copy(piece.span, pointer.span.part(0, piece.span.size));
    copy_by_driver(actor, destination.address, pointer.address, piece.span.size, lane);
    destination.end(actor, lane);
    if (actor.one_in(2)) {
        free_pointer(actor, place);
    }
}

// The stream of a pointer is destroyed, with the pointer's work in flight.
void outlive_raw_stream(Actor &actor) {
    gpumem_context_t context = actor.stage.accounts[0]->context;
    CUstream raw = nullptr;
    actor.drive([&] { return cuda().cuStreamCreate(&raw, CU_STREAM_NON_BLOCKING); });
    const std::size_t words = actor.size_up_to(KiB);
    Owned<void *, gpumem_pointer_free_async> pointer;
    actor.require_status(allocate_in_either_order(actor, context, 4 * words, raw, pointer.out()),
                         GPUMEM_SUCCESS);
    actor.drive([&] { return cuda().cuMemsetD32Async(device_pointer(pointer), 7, words, raw); });
    MUST(gpumem_context_forget_stream, context, raw);
    actor.drive([&] { return cuda().cuStreamDestroy(raw); });
}

} // namespace

void drop_pointers(Actor &actor) {
    drop_private_pool(actor);
    while (!actor.pointers.empty()) {
        free_pointer(actor, 0);
    }
}

Operations pointer_operations() {
    return {
        {"allocate a pointer", 1200, allocate_pointer},
        {"copy from a pointer", 1500, copy_from_pointer},
        {"renew a private pool", 15, renew_private_pool},
        {"outlive a raw stream", 30, outlive_raw_stream},
    };
}

} // namespace gpumem::testing::model
