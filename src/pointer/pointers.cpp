#include "pointer/pointers.h"

#include "allocate/allocate.h"
#include "base/address_table.h"
#include "base/immortal.h"

namespace gpumem {
namespace {

/// The free of a block that must follow the work on some streams. One that is being captured
/// cannot be marked, and this task then keeps the block until it can.
class OrderedFree : public DeferredRelease {
public:
    explicit OrderedFree(Pointers &owner) noexcept : owner_(owner) {}

    void follow(std::shared_ptr<UntrackedWork> work) {
        if (std::find(works_.begin(), works_.end(), work) == works_.end()) {
            works_.push_back(std::move(work));
        }
    }

    /// Whether a use there needs no ordering, and the stream must not be touched.
    virtual bool is_private_to(uint64_t /*stream_name*/) const noexcept { return false; }

private:
    bool find_work(MarkSet &out) final {
        if (!works_.empty() && !owner_.try_marking(works_, marks_)) {
            return false;
        }
        works_.clear();
        if (!pass_to_next_user(marks_)) {
            out.add(marks_);
        }
        return true;
    }

    /// Makes the memory's next user wait for `marks`. False if the free itself has to.
    virtual bool pass_to_next_user(const MarkSet &marks) = 0;

    Pointers &owner_;
    std::vector<std::shared_ptr<UntrackedWork>> works_;
    MarkSet marks_;
};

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
    PrivateFree(Pointers &owner, uint64_t name) noexcept : OrderedFree(owner), stream_name(name) {}

    bool is_private_to(uint64_t name) const noexcept override { return name == stream_name; }
    bool pass_to_next_user(const MarkSet & /*marks*/) override { return false; }
    void run() override { block = {}; }

    uint64_t stream_name;
    std::shared_ptr<void> block;
};

struct LivePointer {
    Pointers *owner = nullptr; // kept alive by the block
    Allocation allocation;
    std::unique_ptr<OrderedFree> ordered_free; // null for a plain block that one stream uses
};

AddressTable<LivePointer> &live_pointers() noexcept {
    static Immortal<AddressTable<LivePointer>> table;
    return *table;
}

[[noreturn]] void refuse_pointer(uint64_t address) {
    fail(GPUMEM_ERROR_NOT_FOUND, Hex{address},
         " is not a live pointer from gpumem_pointer_alloc: it is foreign, points inside a block, "
         "or was already freed");
}

} // namespace

uint64_t Pointers::allocate(uint64_t size, CUstream stream, PointerOrder order) {
    device().require_alive();
    if (size == 0) {
        return 0;
    }
    Arena &arena = streams_.arena_of(stream, order);
    if (diagnostics.guards()) [[unlikely]] {
        return allocate_guarded(size, stream, arena, order);
    }
    PendingWork inherited;
    const Allocation allocation = pool_.allocate(arena, {size, BlockHeap::granule, ""}, inherited);
    const Range range = allocation.block->range();
    try {
        if (!inherited.empty()) [[unlikely]] {
            MarkSet marks;
            inherited.collect(range, Access::write, marks);
            follow(stream, marks);
        }
        live_pointers().insert(range.begin, {this, allocation, nullptr});
    } catch (...) {
        arena.free(allocation.block, inherited);
        throw;
    }
    return range.begin;
}

/// Later work on the stream starts after `marks`.
void Pointers::follow(CUstream stream, const MarkSet &marks) const {
    const Driver &driver = device().driver();
    const EnqueueScope scope(device());
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUresult result = driver.cuStreamIsCapturing(stream, &status);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || status != CU_STREAM_CAPTURE_STATUS_NONE) {
        marks.wait(Deadline::never()); // A queued wait would become part of the graph.
        return;
    }
    device().check(result, "cuStreamIsCapturing");
    for (const Mark mark : marks) {
        mark.queue_wait(device(), stream);
    }
}

uint64_t Pointers::allocate_guarded(uint64_t size, CUstream stream, Arena &arena,
                                    PointerOrder order) {
    auto ending = std::make_unique<GuardedFree>(*this);
    ending->follow(order == PointerOrder::device ? context_memory_.streams().device_work()
                                                 : streams_.work_on(stream, order));
    ending->buffer = allocate_from(context_memory_, pool_, arena, {size, BlockHeap::granule, ""});
    const uint64_t address = ending->buffer->address();
    live_pointers().insert(address, {this, {&arena, nullptr}, std::move(ending)});
    return address;
}

uint64_t Pointers::allocate_private(PrivatePool &pool, uint64_t size, CUstream stream) {
    device().require_alive();
    if (size == 0) {
        return 0;
    }
    const StreamIdentity identity = StreamIdentity::of(device(), stream);
    auto ending = std::make_unique<PrivateFree>(*this, identity.name);
    PrivatePool::Taken taken = pool.allocate(size, identity);
    ending->block = std::move(taken.block);
    live_pointers().insert(taken.address,
                           {this, {&pool_.arenas().common(), nullptr}, std::move(ending)});
    return taken.address;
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

bool Pointers::try_marking(std::span<const std::shared_ptr<UntrackedWork>> works, MarkSet &out) {
    auto lock = captures_.hold_off_announcements();
    SmallVector<UntrackedWork::Permit, 4> permits;
    for (const auto &work : works) {
        if (!permits.emplace_back(work->permit_marking())) {
            return false;
        }
    }
    for (const auto &work : works) {
        if (work->marks_end_unaided()) {
            work->mark(out);
        }
    }
    lock.unlock();
    for (const auto &work : works) {
        if (!work->marks_end_unaided() && !device().is_dead()) {
            work->wait();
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

bool Pointers::is_live(uint64_t address) {
    bool found = false;
    live_pointers().visit(address, [&](const LivePointer &) { found = true; });
    return found;
}

void Pointers::note_use(uint64_t address, CUstream stream) {
    Pointers *owner = nullptr;
    bool is_own = false;
    PointerOrder order = PointerOrder::stream;
    std::shared_ptr<void> context; // in case another thread frees the pointer
    live_pointers().visit(address, [&](const LivePointer &pointer) {
        owner = pointer.owner;
        is_own = RawStreams::is_arena_of(*pointer.allocation.arena, stream) ||
                 (pointer.ordered_free &&
                  pointer.ordered_free->is_private_to(StreamIdentity::name_of(stream)));
        order = RawStreams::order_of(*pointer.allocation.arena);
        context = pointer.allocation.arena->owner();
    });
    if (owner == nullptr) {
        refuse_pointer(address);
    }
    if (is_own) {
        return;
    }
    const std::shared_ptr<UntrackedWork> work = owner->streams_.work_on(stream, order);
    live_pointers().visit(address, [&](LivePointer &pointer) {
        if (pointer.owner != owner) {
            return;
        }
        if (!pointer.ordered_free) {
            pointer.ordered_free = std::make_unique<BlockFree>(*owner, pointer.allocation);
        }
        pointer.ordered_free->follow(work);
    });
}

gpumem_status_t Pointers::free(uint64_t address) {
    LivePointer pointer;
    if (!live_pointers().take(address, pointer)) {
        refuse_pointer(address);
    }
    const gpumem_status_t status = pointer.owner->device().status();
    if (!pointer.ordered_free) [[likely]] {
        PendingWork none;
        pointer.allocation.arena->free(pointer.allocation.block, none);
        return status;
    }
    bool ready = false;
    deferring_errors([&] { ready = pointer.ordered_free->is_ready(); });
    if (ready) {
        pointer.ordered_free->run();
    } else {
        Worker::releases().post(std::move(pointer.ordered_free));
    }
    return status;
}

} // namespace gpumem
