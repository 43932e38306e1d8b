#include "pointer/pointers.h"

#include "allocate/allocate.h"
#include "memory/labels.h"

namespace gpumem {
namespace {

struct BlockFree final : OrderedFree {
    BlockFree(Pointers &owner, Allocation block) noexcept : OrderedFree(owner), allocation(block) {}

    bool pass_to_next_user(const MarkSet &marks) override {
        work.declare_writes(allocation.block->range(), marks);
        return true;
    }
    void run() override { allocation.arena->free(allocation.block, work); }

    Allocation allocation;
    PendingWork work;
};

/// It follows its own stream too.
struct GuardedFree final : OrderedFree {
    using OrderedFree::OrderedFree;

    bool pass_to_next_user(const MarkSet &marks) override {
        buffer->use(Access::write).inherit(marks);
        return true;
    }
    void run() override { buffer = {}; }

    Ref<Buffer> buffer;
};

struct PrivateFree final : OrderedFree {
    PrivateFree(Pointers &owner, PrivateBlock block) noexcept : OrderedFree(owner), taken(block) {}

    bool pass_to_next_user(const MarkSet & /*marks*/) override { return false; }
    void run() override { taken.part->free(taken.block); }

    PrivateBlock taken;
};

/// It lets go of its token once the worker has asked each earlier task that waits in no line.
struct WorkersRound final : Task {
    explicit WorkersRound(std::shared_ptr<void> held) noexcept : token(std::move(held)) {}

    bool is_ready() override { return true; }
    void run() override {}

    std::shared_ptr<void> token;
};

std::unique_ptr<OrderedFree> make_ordered_free(const LivePointer &pointer) {
    if (pointer.part != nullptr) {
        return std::make_unique<PrivateFree>(*pointer.owner,
                                             PrivateBlock{pointer.part, pointer.allocation.block});
    }
    return std::make_unique<BlockFree>(*pointer.owner, pointer.allocation);
}

Pointers::Info describe_pointer(const LivePointer &pointer) noexcept {
    return {pointer.owner->device().ordinal(), pointer.size,
            pointer.stream == CU_STREAM_LEGACY ? nullptr : pointer.stream};
}

bool belongs_to(const LivePointer &pointer, CUstream stream) {
    return pointer.order == PointerOrder::any ||
           RawStreams::is_arena_of(*pointer.allocation.arena, stream) ||
           (pointer.part != nullptr &&
            pointer.part->stream_name() == StreamIdentity::name_of(stream));
}

void free_block(Allocation allocation, PrivatePart *part, PendingWork &work) noexcept {
    if (part == nullptr) [[likely]] {
        allocation.arena->free(allocation.block, work);
    } else {
        part->free(allocation.block);
    }
}

[[noreturn, gnu::noinline]] void refuse_pointer(uint64_t address) {
    fail(GPUMEM_ERROR_NOT_FOUND, Hex{address},
         " is not a live pointer from gpumem_pointer_alloc: it is foreign, points inside a block, "
         "or was already freed");
}

[[gnu::noinline]] void free_in_order(std::unique_ptr<OrderedFree> ordered_free) {
    if (const auto holders = ordered_free->holders.lock()) {
        ordered_free->own_hold.reset();
        holders->free = std::move(ordered_free);
        return;
    }
    bool ready = false;
    deferring_errors([&] { ready = ordered_free->is_ready(); });
    if (ready) {
        ordered_free->run();
    } else {
        Worker::releases().post(std::move(ordered_free));
    }
}

} // namespace

OrderedFree::Holders::~Holders() {
    if (free) {
        deferring_errors([this] { free_in_order(std::move(free)); });
    }
}

Arena *Pointers::arena_for(const PointerRequest &request, Pool &part) {
    device().require_alive();
    return request.size == 0 ? nullptr : &streams_.arena_of(request.stream, request.order, part);
}

uint64_t Pointers::allocate(Arena &arena, const PointerRequest &request) {
    if (diagnostics.guards()) [[unlikely]] {
        return allocate_guarded(arena, request);
    }
    const char *label = intern_label(request.label);
    std::unique_ptr<BlockFree> ending;
    if (label == nullptr) [[unlikely]] {
        ending = std::make_unique<BlockFree>(*this, Allocation{});
        label = ending->keep_label(request.label);
    }
    if (request.order == PointerOrder::any) {
        if (!ending) {
            ending = std::make_unique<BlockFree>(*this, Allocation{});
        }
        ending->follow({device_work(), this});
    }
    PendingWork inherited;
    const Allocation allocation = arena.pool().allocate(arena, request.for_pool(label), inherited);
    if (ending) {
        ending->allocation = allocation;
    }
    return hand_out({*this, request, allocation, nullptr, std::move(ending)}, inherited,
                    [] { return true; });
}

[[gnu::noinline]] void Pointers::take_back(Allocation allocation, PrivatePart *part,
                                           PendingWork &work) noexcept {
    free_block(allocation, part, work);
}

/// Later work on the pointer's stream starts after the work on that range.
[[gnu::noinline]] void Pointers::follow(const LivePointer &pointer, Range range,
                                        const PendingWork &work) const {
    MarkSet marks;
    work.collect(range, Access::write, marks);
    if (pointer.order == PointerOrder::any) {
        marks.wait(Deadline::interruptible());
        return;
    }
    CUstream stream = pointer.stream;
    const EnqueueScope scope(device());
    if (driver_says_capturing(device(), stream)) {
        marks.wait(Deadline::interruptible()); // A queued wait would become part of the graph.
        return;
    }
    for (const Mark mark : marks) {
        mark.queue_wait(device(), stream);
    }
}

uint64_t Pointers::allocate_guarded(Arena &arena, const PointerRequest &request) {
    auto ending = std::make_unique<GuardedFree>(*this);
    ending->follow({request.order != PointerOrder::stream
                        ? device_work()
                        : streams_.work_on(request.stream, request.order),
                    this});
    ending->buffer =
        allocate_from(context_memory_, arena.pool(), arena, request.for_pool(request.label));
    const uint64_t address = ending->buffer->address();
    live_pointers().insert(
        address, LivePointer(*this, request, {&arena, nullptr}, nullptr, std::move(ending)));
    return address;
}

uint64_t Pointers::allocate_private(PrivatePool &pool, const PointerRequest &request) {
    if (request.order == PointerOrder::any) {
        fail(GPUMEM_ERROR_INVALID_ARGUMENT, "a private pool has no pointers for any stream");
    }
    device().require_alive();
    if (request.size == 0) {
        return 0;
    }
    if (const RegionState *region = pool.arena().region()) {
        region->require_open(request.label);
    }
    const StreamIdentity identity = StreamIdentity::of(device(), request.stream);
    const char *label = intern_label(request.label);
    std::unique_ptr<PrivateFree> ending;
    if (label == nullptr) [[unlikely]] {
        ending = std::make_unique<PrivateFree>(*this, PrivateBlock{});
        label = ending->keep_label(request.label);
    }
    const PrivateBlock taken = take_private(pool, request.for_pool(label), identity);
    if (ending) {
        ending->taken = taken;
    }
    const Allocation allocation{&pool.arena(), taken.block};
    PendingWork none;
    return hand_out({*this, request, allocation, taken.part, std::move(ending)}, none,
                    [] { return true; });
}

/// A shortage waits for late frees. Their blocks go back to the private pool, where only a second
/// attempt finds them.
PrivateBlock Pointers::take_private(PrivatePool &pool, Request request, StreamIdentity stream) {
    if (has_had_late_frees_ || frees_behind_captures_ != 0) [[unlikely]] {
        try {
            request.is_optional = true;
            return pool.allocate(request, stream);
        } catch (const Error &error) {
            if (error.status() != GPUMEM_ERROR_OUT_OF_DEVICE_MEMORY) {
                throw;
            }
            request.is_optional = false;
        }
    }
    return pool.allocate(request, stream);
}

void Pointers::release_for_shortage() {
    if (frees_behind_captures_ != 0) { // Their captures may have ended since the worker looked.
        Worker::releases().post(std::make_unique<WorkersRound>(context_memory_.unmapping_token()));
        context_memory_.wait_for_unmapping(Deadline::interruptible());
    }
    if (has_had_late_frees_) {
        context_memory_.wait_for_unmapping(Deadline::interruptible());
    }
    release_retired();
}

std::shared_ptr<void> Pointers::late_free_token() {
    has_had_late_frees_ = true;
    return context_memory_.unmapping_token();
}

void Pointers::release_retired() {
    if (captures_.is_any_open()) {
        return;
    }
    retired_.run_all_after([this] {
        try {
            return captures_.wait_for_device();
        } catch (const Error &error) {
            if (!error.ends_all_work()) {
                throw;
            }
            return true;
        }
    });
}

void Pointers::begin_capture() {
    captures_.begin_announced();
    pool_.wait_for_refills();
}

bool Pointers::try_marking(UntrackedWork &work, MarkSet &out) {
    auto lock = captures_.hold_off_announcements();
    try {
        const UntrackedWork::Permit permit = work.permit_marking();
        if (!permit) {
            return false;
        }
        if (work.marks_end_unaided()) {
            work.mark(out);
        } else if (lock.unlock(); !device().is_dead()) {
            work.wait();
        }
    } catch (const Error &error) {
        if (!error.ends_all_work()) {
            throw;
        }
    }
    return true;
}

bool Pointers::find_last_work(MarkSet &out) {
    if (!forget_all()) {
        return false;
    }
    const bool needs_mark = streams_.has_had_device_order() && !has_marked_last_work_;
    const Captures::Ticket no_captures = captures_.hold_off_captures();
    // Nobody can end a capture that was announced here, as the context has no handle left.
    if (captures_.is_any_open_but_those_announced_here() && (needs_mark || !retired_.empty())) {
        return false;
    }
    if (needs_mark) {
        DeviceWork &work = *context_memory_.streams().device_work();
        work.mark(last_work_);
        if (!work.marks_end_unaided()) {
            last_work_.wait_until_ended();
        }
        has_marked_last_work_ = true;
    }
    out.add(last_work_);
    return true;
}

Pointers::Info Pointers::info_of(uint64_t address) noexcept {
    Info info;
    live_pointers().visit(address,
                          [&](const LivePointer &pointer) { info = describe_pointer(pointer); });
    return info;
}

void Pointers::note_use(uint64_t address, Pointers *user, CUstream stream) {
    Pointers *owner = nullptr;
    bool is_own = false;
    PointerOrder order = PointerOrder::stream;
    std::shared_ptr<void> context; // in case another thread frees the pointer
    live_pointers().visit(address, [&](const LivePointer &pointer) {
        owner = pointer.owner;
        is_own = belongs_to(pointer, stream);
        order = pointer.order;
        context = pointer.allocation.arena->owner();
    });
    if (owner == nullptr) {
        refuse_pointer(address);
    }
    user = user != nullptr ? user : owner;
    // The default streams of all devices have the same names.
    if (is_own && &user->device() == &owner->device()) {
        return;
    }
    const OrderedFree::Note note{user->streams_.work_on(stream, order), user,
                                 order != PointerOrder::stream};
    live_pointers().visit(address, [&](LivePointer &pointer) {
        if (pointer.owner != owner) {
            return;
        }
        if (!pointer.ordered_free) {
            pointer.ordered_free = make_ordered_free(pointer);
        }
        pointer.ordered_free->follow(note);
    });
}

Pointers::Held Pointers::hold(uint64_t address, Holding holding) {
    const auto first_holders = std::make_shared<OrderedFree::Holders>();
    Held held;
    live_pointers().visit(address, [&](LivePointer &pointer) {
        if (!pointer.ordered_free) {
            pointer.ordered_free = make_ordered_free(pointer);
        }
        held = {&pointer.owner->context_memory_,
                {address, address + pointer.size},
                pointer.ordered_free->holders.lock(),
                pointer.allocation.arena->region()};
        if (!held.hold) {
            pointer.ordered_free->holders = first_holders;
            held.hold = first_holders;
        }
        if (holding == Holding::also_until_freed) {
            pointer.ordered_free->own_hold = pointer.ordered_free->holders.lock();
        }
    });
    if (!held.hold) {
        refuse_pointer(address);
    }
    return held;
}

[[gnu::flatten]] gpumem_status_t Pointers::free_if_live(uint64_t address, Info &out) {
    LivePointer pointer;
    if (!live_pointers().take(address, pointer)) {
        out = {};
        return GPUMEM_SUCCESS;
    }
    out = describe_pointer(pointer);
    const gpumem_status_t status = pointer.owner->device().status();
    if (!pointer.ordered_free) [[likely]] {
        PendingWork none;
        free_block(pointer.allocation, pointer.part, none);
    } else {
        free_in_order(std::move(pointer.ordered_free));
    }
    return status;
}

[[gnu::flatten]] gpumem_status_t Pointers::free(uint64_t address) {
    Info info;
    const gpumem_status_t status = free_if_live(address, info);
    if (info.size == 0) {
        refuse_pointer(address);
    }
    return status;
}

gpumem_status_t Pointers::free_on(uint64_t address, CUstream stream) {
    // In device order the stream may be gone before a free behind a capture could mark it.
    bool needs_device = false;
    live_pointers().visit(address, [&](const LivePointer &pointer) {
        needs_device = pointer.order == PointerOrder::device && !belongs_to(pointer, stream);
    });
    if (!needs_device) {
        try {
            note_use(address, nullptr, stream);
        } catch (...) {
            needs_device = true; // A free cannot be refused.
        }
    }
    if (needs_device) {
        deferring_errors([&] { follow_without_note(address, stream); });
    }
    return free(address);
}

/// Makes the pointer's free follow the whole device, which takes no driver call yet. With no host
/// memory for that, it waits for the stream.
void Pointers::follow_without_note(uint64_t address, CUstream stream) {
    Pointers *owner = nullptr;
    std::shared_ptr<void> context; // in case another thread frees the pointer
    try {
        live_pointers().visit(address, [&](LivePointer &pointer) {
            owner = pointer.owner;
            context = pointer.allocation.arena->owner();
            if (!pointer.ordered_free) {
                pointer.ordered_free = make_ordered_free(pointer);
            }
            pointer.ordered_free->follow({owner->device_work(), owner});
        });
    } catch (const std::bad_alloc &) {
        Device &device = owner->device();
        const DeviceScope scope(device);
        device.check(device.driver().cuStreamSynchronize(stream), "cuStreamSynchronize");
    }
}

} // namespace gpumem
