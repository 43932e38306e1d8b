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

    void follow(UntrackedStream *stream) {
        if (std::find(streams_.begin(), streams_.end(), stream) == streams_.end()) {
            streams_.push_back(stream);
        }
    }

    /// Whether a use there needs no ordering, and the stream must not be touched.
    virtual bool is_private_to(CUstream /*name*/) const noexcept { return false; }

private:
    bool find_work(MarkSet &out) final {
        if (!streams_.empty() && !owner_.try_marking(streams_, marks_)) {
            return false;
        }
        streams_.clear();
        if (!pass_to_next_user(marks_)) {
            out.add(marks_);
        }
        return true;
    }

    /// Makes the memory's next user wait for `marks`. False if the free itself has to.
    virtual bool pass_to_next_user(const MarkSet &marks) = 0;

    Pointers &owner_;
    std::vector<UntrackedStream *> streams_;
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
    PrivateFree(Pointers &owner, CUstream name) noexcept : OrderedFree(owner), stream(name) {}

    bool is_private_to(CUstream name) const noexcept override { return name == stream; }
    bool pass_to_next_user(const MarkSet & /*marks*/) override { return false; }
    void run() override { block = {}; }

    CUstream stream;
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

/// What a private pool knows a stream by. The per-thread stream's one value is another stream on
/// each thread, so each thread gets an odd number, which no real stream has and none has again.
CUstream private_name_of(CUstream stream) noexcept {
    if (stream != CU_STREAM_PER_THREAD) {
        return UntrackedStream::canonical(stream);
    }
    static std::atomic<uint64_t> next{3};
    thread_local const uint64_t name = next.fetch_add(2);
    return static_cast<CUstream>(to_pointer(name));
}

[[noreturn]] void refuse_pointer(uint64_t address) {
    fail(GPUMEM_ERROR_NOT_FOUND, Hex{address},
         " is not a live pointer from gpumem_pointer_alloc: it is foreign, points inside a block, "
         "or was already freed");
}

} // namespace

uint64_t Pointers::allocate(uint64_t size, CUstream stream) {
    device().require_alive();
    if (size == 0) {
        return 0;
    }
    Arena &arena = arena_of(UntrackedStream::canonical(stream));
    if (diagnostics.guards()) [[unlikely]] {
        return allocate_guarded(size, arena);
    }
    PendingWork inherited;
    const Allocation allocation = pool_.allocate(arena, {size, BlockHeap::granule, ""}, inherited);
    const Range range = allocation.block->range();
    try {
        if (!inherited.empty()) [[unlikely]] {
            MarkSet marks;
            inherited.collect(range, Access::write, marks);
            arena.untracked_stream()->follow(marks);
        }
        live_pointers().insert(range.begin, {this, allocation, nullptr});
    } catch (...) {
        arena.free(allocation.block, inherited);
        throw;
    }
    return range.begin;
}

uint64_t Pointers::allocate_guarded(uint64_t size, Arena &arena) {
    auto ending = std::make_unique<GuardedFree>(*this);
    ending->follow(arena.untracked_stream());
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
    auto ending = std::make_unique<PrivateFree>(*this, private_name_of(stream));
    PrivatePool::Taken taken = pool.allocate(size, ending->stream);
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

bool Pointers::try_marking(std::span<UntrackedStream *const> streams, MarkSet &out) {
    const auto lock = captures_.hold_off_announcements();
    if (std::any_of(streams.begin(), streams.end(),
                    std::mem_fn(&UntrackedStream::may_be_captured))) {
        return false;
    }
    for (UntrackedStream *stream : streams) {
        stream->mark(out);
    }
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
    std::shared_ptr<void> context; // in case another thread frees the pointer
    live_pointers().visit(address, [&](const LivePointer &pointer) {
        owner = pointer.owner;
        is_own =
            pointer.ordered_free && pointer.ordered_free->is_private_to(private_name_of(stream));
        context = pointer.allocation.arena->owner();
    });
    if (owner == nullptr) {
        refuse_pointer(address);
    }
    if (is_own) {
        return;
    }
    Arena &user = owner->arena_of(UntrackedStream::canonical(stream));
    live_pointers().visit(address, [&](LivePointer &pointer) {
        if (pointer.allocation.arena == &user || pointer.owner != owner) {
            return;
        }
        if (!pointer.ordered_free) {
            pointer.ordered_free = std::make_unique<BlockFree>(*owner, pointer.allocation);
        }
        pointer.ordered_free->follow(user.untracked_stream());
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

void Pointers::forget(CUstream stream) {
    const std::lock_guard lock(mutex_);
    if (Arena *arena = known_arena_of(UntrackedStream::canonical(stream))) {
        arena->untracked_stream()->forget();
        arena->claimed = false;
    }
}

bool Pointers::forget_all() {
    bool all = true;
    pool_.arenas().for_each([&](Arena &arena) {
        if (UntrackedStream *stream = arena.untracked_stream()) {
            if (stream->is_captured()) {
                all = false;
            } else {
                stream->forget();
            }
        }
    });
    return all;
}

inline Arena &Pointers::arena_of(CUstream stream) {
    std::atomic<Arena *> &recent = recent_[scatter(to_address(stream)) >> 58];
    Arena *arena = recent.load(std::memory_order_acquire);
    if (arena != nullptr && arena->untracked_stream()->serves(stream)) [[likely]] {
        return *arena;
    }

    const std::lock_guard lock(mutex_);
    arena = known_arena_of(stream);
    pool_.arenas().for_each([&](Arena &spare) {
        if (arena == nullptr && spare.untracked_stream() != nullptr &&
            spare.untracked_stream()->try_serve(stream)) {
            arena = &spare;
        }
    });
    const bool is_new = arena == nullptr;
    if (is_new) {
        auto untracked = std::make_unique<UntrackedStream>(context_memory_.streams());
        untracked->try_serve(stream);
        arena = &pool_.arenas().add(std::move(untracked));
    }
    if (!arena->claimed.exchange(true) || is_new) {
        arena->name_stream(text(Hex{to_address(stream)}));
    }
    recent.store(arena, std::memory_order_release);
    return *arena;
}

Arena *Pointers::known_arena_of(CUstream stream) {
    Arena *found = nullptr;
    pool_.arenas().for_each([&](Arena &arena) {
        if (arena.untracked_stream() != nullptr && arena.untracked_stream()->serves(stream)) {
            found = &arena;
        }
    });
    return found;
}

} // namespace gpumem
