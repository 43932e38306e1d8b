// Operations that make, slice, resize, pass on and free pool buffers.
#include "model/operations.h"

#include <algorithm>

namespace gpumem::testing::model {
namespace {

constexpr std::size_t most_views = 24;

std::size_t draw_size(Actor &actor, std::uint32_t kind) {
    if (actor.one_in(50)) {
        return 0;
    }
    if (kind != GPUMEM_MEMORY_MANAGED && actor.one_in(25)) {
        return actor.one_in(24) ? MiB + actor.below(4 * MiB) : actor.below(128 * KiB) + 1;
    }
    return actor.one_in(4) ? actor.size_up_to(4 * KiB) : 8 * (1 + actor.below(256));
}

// Managed memory is slow on a GPU, and one context's pool of it is enough.
std::uint32_t draw_kind(Actor &actor, const Account &account) {
    if (!account.may_run_out && actor.one_in(18)) {
        return GPUMEM_MEMORY_MANAGED;
    }
    return actor.one_in(5) ? GPUMEM_MEMORY_PINNED : GPUMEM_MEMORY_DEVICE;
}

void free_buffer(Actor &actor) {
    View &view = actor.pick_view([](const View &) { return true; });
    if (actor.recording == nullptr && actor.one_in(4)) {
        actor.read_and_compare(whole(view));
    }
    actor.free_view(actor.take(view));
}

void make_room(Actor &actor) {
    while (actor.views.size() >= most_views) {
        actor.free_view(actor.take(actor.one_of(actor.views)));
    }
}

void allocate_buffer(Actor &actor) {
    make_room(actor);
    const bool is_captured = actor.recording != nullptr;
    const auto account =
        is_captured ? actor.next_lane->account : actor.one_of(actor.stage.accounts);
    if (account->context == nullptr) {
        return;
    }
    auto options = options_for(draw_kind(actor, *account), actor.pick_stream_of(*account));
    const std::size_t size = draw_size(actor, options.kind);
    const bool is_device = options.kind == GPUMEM_MEMORY_DEVICE;
    if (actor.one_in(2)) {
        options.flags |= actor.one_in(2) ? GPUMEM_BUFFER_ZEROED : 0;
        options.alignment = actor.one_in(4) ? std::size_t{1} << actor.below(17) : 0;
        options.label = actor.one_in(4) ? "drawn" : nullptr;
        if (is_device && !is_captured && actor.one_in(25)) {
            options.max_size = size + actor.size_up_to(6 * MiB);
        }
    }
    if (is_device && size != 0 && actor.one_in(is_captured ? 2 : 20)) {
        options.flags |= GPUMEM_BUFFER_TEMPORARY;
    }
    if (is_device && !is_captured && !account->uses_slabs && size != 0 && actor.one_in(200)) {
        options.flags = GPUMEM_BUFFER_OWN_PAGES;
    }
    if (std::optional<View> view = allocate(actor, account, size, options)) {
        actor.keep(std::move(*view));
        if (size != 0 && (options.flags & GPUMEM_BUFFER_ZEROED) == 0 && !actor.one_in(4)) {
            fill_piece(actor, whole(actor.views.back()), size % 8 == 0 ? 8 : 1);
        }
    }
}

void allocate_from_host(Actor &actor) {
    make_room(actor);
    const auto &account = actor.one_of(actor.stage.accounts);
    const auto options = options_for(draw_kind(actor, *account), actor.pick_stream_of(*account));
    const Bytes bytes = actor.random_bytes(draw_size(actor, options.kind));
    gpumem_buffer_t handle = nullptr;
    if (actor.is_granted(ATTEMPT(gpumem_buffer_from_host, account->context, bytes.data(),
                                 bytes.size(), &options, &handle),
                         *account)) {
        actor.keep({handle, new_span(account, options.kind, bytes.size())});
        actor.views.back().span.store(bytes.data());
    }
}

void slice_buffer(Actor &actor) {
    make_room(actor);
    const View &parent = actor.pick_readable();
    const Piece piece = actor.pick_piece(parent, actor.one_in(4) ? 1 : 4);
    if (parent.is_common) {
        BriefBuffer slice;
        MUST(gpumem_buffer_slice, piece.handle, piece.offset, piece.span.size, slice.out());
        actor.read_and_compare({slice, 0, piece.span, nullptr});
    } else {
        actor.keep(slice_of(actor, parent, piece.offset, piece.span.size));
    }
}

void resize_view(Actor &actor, View &view, std::size_t size) {
    Storage &storage = *view.span.storage;
    const bool is_held = view.span.storage.use_count() > 1;
    const gpumem_status_t status =
        ATTEMPT(gpumem_buffer_resize, view.handle, size, actor.pick_stream());
    if (storage.max_size != 0 && size > storage.max_size) {
        actor.require_status(status, GPUMEM_ERROR_OUT_OF_RANGE);
    } else if (is_held && (storage.max_size == 0 || size < view.span.size)) {
        actor.require_status(status, GPUMEM_ERROR_INVALID_STATE);
    } else if (actor.is_granted(status, *storage.account)) {
        storage.resize(size);
        view.span.size = size;
        view.address = storage.max_size != 0 ? view.address : nullptr;
    }
}

View &pick_resizable(Actor &actor) {
    return actor.pick_view([](const View &view) {
        return view.is_whole_pool_buffer() && view.span.storage->kind == GPUMEM_MEMORY_DEVICE;
    });
}

void resize_buffer(Actor &actor) {
    View &view = pick_resizable(actor);
    resize_view(actor, view, actor.one_in(20) ? 0 : actor.up_to(view.span.size + 2 * KiB));
}

// Only a buffer with whole pages of its own is mapped again, in place of being copied.
void resize_across_pages(Actor &actor) {
    View &view = pick_resizable(actor);
    for (int round = 0; round < 3; ++round) {
        const std::size_t earlier = view.span.size;
        resize_view(actor, view, actor.below(7 * MiB));
        if (view.span.size > earlier) {
            fill_piece(actor, piece_of(view, earlier, view.span.size - earlier), 1);
        }
        actor.written_in_step.clear();
    }
    actor.read_and_compare(whole(view));
}

void describe_buffer(Actor &actor) {
    const View &view = actor.pick_readable();
    auto info = sized<gpumem_buffer_info_t>();
    MUST_ALWAYS(gpumem_buffer_get_info, view.handle, &info);
    actor.require(info.size == view.span.size && info.ownership == view.ownership &&
                      (info.flags == GPUMEM_BUFFER_READ_ONLY) == view.is_read_only &&
                      (info.kind == view.span.storage->kind || info.size == 0),
                  "a buffer's description is the model's");
}

void detach_and_attach(Actor &actor) {
    View &view = actor.pick_view([](const View &any) { return any.is_whole_pool_buffer(); });
    void *address = nullptr;
    MUST(gpumem_buffer_detach, view.handle, &address);
    actor.require_status(CALL(gpumem_buffer_free, view.handle), GPUMEM_ERROR_INVALID_HANDLE);
    if (view.span.storage->kind == GPUMEM_MEMORY_PINNED) {
        actor.compare(view.span, address);
    }
    actor.require_status(CALL(gpumem_buffer_attach, address, view.span.size + 1, &view.handle),
                         GPUMEM_ERROR_SIZE_MISMATCH);
    MUST_ALWAYS(gpumem_buffer_attach, address, view.span.size, &view.handle);
}

// Its work is still in flight when the next thread takes it.
void trade_buffer(Actor &actor) {
    View given = actor.take(
        actor.pick_view([](const View &view) { return view.span.storage.use_count() == 1; }));
    const std::lock_guard lock(actor.stage.mailbox_mutex);
    std::vector<View> &mailed = actor.stage.mailed_views;
    if (mailed.size() > 1) {
        actor.keep(take_out(mailed, actor.below(mailed.size())));
    }
    mailed.push_back(std::move(given));
}

} // namespace

gpumem_buffer_options_t options_for(std::uint32_t kind, gpumem_stream_t stream) {
    auto options = sized<gpumem_buffer_options_t>();
    options.kind = kind;
    options.stream = stream;
    return options;
}

std::optional<View> allocate(Actor &actor, const std::shared_ptr<Account> &account,
                             std::size_t size, const gpumem_buffer_options_t &options) {
    const bool must_fail = actor.has_seen_fault;
    gpumem_buffer_t handle = nullptr;
    const gpumem_status_t status =
        size % 8 == 0 && actor.one_in(8)
            ? ATTEMPT(gpumem_buffer_alloc_array, account->context, size / 8, 8, &options, &handle)
            : ATTEMPT(gpumem_buffer_alloc, account->context, size, &options, &handle);
    if (!actor.is_granted(status, *account)) {
        actor.require(handle == nullptr, "a failed allocation gives NULL");
        return std::nullopt;
    }
    actor.require(!must_fail, "allocation fails once a fault has been seen");

    View view{handle, new_span(account, options.kind, size)};
    Storage &storage = *view.span.storage;
    storage.alignment = std::max(storage.alignment, options.alignment);
    const bool has_own_pages = (options.flags & GPUMEM_BUFFER_OWN_PAGES) != 0;
    storage.max_size = has_own_pages ? std::max(options.max_size, size) : options.max_size;
    if (actor.recording != nullptr && (options.flags & GPUMEM_BUFFER_TEMPORARY) != 0) {
        storage.is_temporary = true;
        storage.count_as(0, size);
        actor.apply(view.span, &Span::forget);
    }
    if (((options.flags & GPUMEM_BUFFER_ZEROED) != 0 || has_own_pages) && size != 0) {
        actor.apply_fill(view.span, 0, 1);
    }
    return view;
}

View slice_of(Actor &actor, const View &parent, std::size_t offset, std::size_t size) {
    const Piece piece = piece_of(parent, offset, size);
    View slice = parent;
    slice.span = piece.span;
    slice.address = size != 0 ? piece.address : nullptr;
    slice.is_slice = true;
    MUST(gpumem_buffer_slice, parent.handle, offset, size, &slice.handle);
    return slice;
}

Operations buffer_operations() {
    return {
        {"allocate", 8000, allocate_buffer, Nature::queues},
        {"allocate from the host", 1500, allocate_from_host},
        {"slice", 4000, slice_buffer},
        {"free a buffer", 6000, free_buffer, Nature::queues},
        {"resize", 1500, resize_buffer},
        {"resize across pages", 10, resize_across_pages},
        {"describe a buffer", 500, describe_buffer},
        {"detach and attach", 400, detach_and_attach},
        {"trade a buffer", 1500, trade_buffer},
    };
}

} // namespace gpumem::testing::model
