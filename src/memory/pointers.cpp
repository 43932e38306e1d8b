#include "memory/pointers.h"

#include "base/address_table.h"
#include "base/immortal.h"
#include "stream/worker.h"

namespace gpumem {
namespace {

struct OtherUses;

struct LivePointer {
    Pointers *owner = nullptr; // kept alive by the block
    Allocation allocation;
    std::unique_ptr<OtherUses> other_uses;
};

/// The streams beside its own that use a block. If one is being captured at the free, it cannot be
/// marked, and this task keeps the block until it can.
struct OtherUses final : Task {
    explicit OtherUses(Pointers &owner) noexcept : owner(owner) {}

    bool is_ready() override {
        if (!streams.empty() && !owner.try_marking(streams, marks)) {
            return false;
        }
        streams.clear();
        if (private_block) {
            return marks.have_ended(); // Its next user cannot be made to wait.
        }
        if (guarded) {
            guarded->use(Access::write).inherit(marks);
        } else {
            work.declare_writes(allocation.block->range(), marks);
        }
        return true;
    }
    void run() override {
        if (allocation) {
            allocation.arena->free(allocation.block, work);
        }
        guarded = {};
        private_block = {};
    }

    Pointers &owner;
    std::vector<UntrackedStream *> streams;
    MarkSet marks;

    // The memory is one of these.
    Allocation allocation;
    PendingWork work;
    Ref<Buffer> guarded; // its own stream is then among `streams`
    std::shared_ptr<void> private_block;
    CUstream private_stream = nullptr;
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
    if (guarded_ != nullptr) [[unlikely]] {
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
    auto uses = std::make_unique<OtherUses>(*this);
    uses->streams.push_back(arena.untracked_stream());
    uses->guarded = guarded_(home_, pool_, arena, {size, BlockHeap::granule, ""});
    const uint64_t address = uses->guarded->address();
    live_pointers().insert(address, {this, {&arena, nullptr}, std::move(uses)});
    return address;
}

uint64_t Pointers::allocate_private(PrivatePool &pool, uint64_t size, CUstream stream) {
    device().require_alive();
    if (size == 0) {
        return 0;
    }
    auto uses = std::make_unique<OtherUses>(*this);
    uses->private_stream = private_name_of(stream);
    PrivatePool::Taken taken = pool.allocate(size, uses->private_stream);
    uses->private_block = std::move(taken.block);
    live_pointers().insert(taken.address,
                           {this, {&pool_.arenas().common(), nullptr}, std::move(uses)});
    return taken.address;
}

void Pointers::begin_capture() {
    {
        const std::lock_guard lock(marking_mutex_);
        ++timelines_.foreign_captures;
        ++device().captures;
    }
    pool_.pass_through();
}

void Pointers::end_capture() {
    const std::lock_guard lock(marking_mutex_);
    if (timelines_.foreign_captures == 0) {
        fail(GPUMEM_ERROR_INVALID_STATE, "no gpumem_context_begin_foreign_capture is open");
    }
    --timelines_.foreign_captures;
    --device().captures;
}

bool Pointers::try_marking(std::span<UntrackedStream *const> streams, MarkSet &out) {
    const std::lock_guard lock(marking_mutex_);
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
            pointer.other_uses && pointer.other_uses->private_stream == private_name_of(stream);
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
        if (!pointer.other_uses) {
            pointer.other_uses = std::make_unique<OtherUses>(*owner);
            pointer.other_uses->allocation = pointer.allocation;
        }
        auto &streams = pointer.other_uses->streams;
        if (std::find(streams.begin(), streams.end(), user.untracked_stream()) == streams.end()) {
            streams.push_back(user.untracked_stream());
        }
    });
}

gpumem_status_t Pointers::free(uint64_t address) {
    LivePointer pointer;
    if (!live_pointers().take(address, pointer)) {
        refuse_pointer(address);
    }
    const gpumem_status_t status = pointer.owner->device().status();
    if (!pointer.other_uses) [[likely]] {
        PendingWork none;
        pointer.allocation.arena->free(pointer.allocation.block, none);
        return status;
    }
    bool ready = false;
    deferring_errors([&] { ready = pointer.other_uses->is_ready(); });
    if (ready) {
        pointer.other_uses->run();
    } else {
        Worker::releases().post(std::move(pointer.other_uses));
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
        auto untracked = std::make_unique<UntrackedStream>(timelines_);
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
