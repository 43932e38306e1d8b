// A range of memory, with its owner and the work pending on it.
#pragma once

#include "base/handle_table.h"
#include "memory/backing.h"
#include "memory/context_memory.h"

namespace gpumem {

enum class Ownership : uint8_t {
    pool = GPUMEM_OWNERSHIP_POOL,
    borrowed = GPUMEM_OWNERSHIP_BORROWED,
    adopted = GPUMEM_OWNERSHIP_ADOPTED,
    module = GPUMEM_OWNERSHIP_MODULE,
    registered = GPUMEM_OWNERSHIP_REGISTERED,
    received = GPUMEM_OWNERSHIP_RECEIVED
};

/// Nothing in it changes once it has a handle, except the pending work, and in a resize, which has
/// it to itself. Always made by `make_ref`.
class Buffer {
public:
    static constexpr HandleType handle_type = HandleType::buffer;

    struct Description {
        Range range{};
        MemoryKind kind = MemoryKind::device;
        Ownership ownership = Ownership::pool;
        bool read_only = false;
        const char *label = nullptr;
        uint64_t alignment = BlockHeap::granule;
    };

    /// A buffer that owns no memory until it is given a backing. For foreign memory, `parent` keeps
    /// the context and that memory alive.
    Buffer(ContextMemory &context_memory, const Description &description, AnyRef parent = {});

    /// A block of `pool`, for which the pool may grow or wait. The request may be for no bytes.
    static Ref<Buffer> allocate(ContextMemory &context_memory, Pool &pool, Arena &arena,
                                Request request);

    /// Device memory from what `arena` has at hand, with its lock held. Unless `is_allocated`, the
    /// buffer is of no use. Call `note_growth` after letting go of the lock. The label is not
    /// copied.
    Buffer(ContextMemory &context_memory, Arena &arena, uint64_t size, const char *lasting_label)
        : context_memory_(&context_memory), kind_(MemoryKind::device), label_(lasting_label) {
        allocation_ = arena.allocate_quickly({size, BlockHeap::granule, label_}, own_work_);
        if (is_allocated()) [[likely]] {
            place(size);
        }
    }
    bool is_allocated() const noexcept { return static_cast<bool>(allocation_); }
    void note_growth() const noexcept {
        context_memory_->pool(MemoryKind::device).arenas().note_growth(*allocation_.arena);
    }

    /// A view of `part` of `viewed`, which `parent` owns.
    Buffer(AnyRef parent, const Buffer &viewed, Range part, bool is_slice) noexcept;

    Buffer(const Buffer &) = delete;
    Buffer &operator=(const Buffer &) = delete;
    ~Buffer() {
        if (allocation_) [[likely]] {
            allocation_.arena->free(allocation_.block, own_work_);
        } else if (extras_ || diagnostics.debug) {
            release_memory();
        }
    }

    static Ref<Buffer> view(const Ref<Buffer> &parent, Range part, bool is_slice);

    ContextMemory &context_memory() const noexcept { return *context_memory_; }
    Device &device() const noexcept { return context_memory_->device(); }
    Range range() const noexcept { return range_; }
    uint64_t size() const noexcept { return range_.size(); }
    /// 0 for an empty buffer.
    uint64_t address() const noexcept { return range_.empty() ? 0 : range_.begin; }
    MemoryKind kind() const noexcept { return kind_; }
    Ownership ownership() const noexcept { return ownership_; }
    bool is_read_only() const noexcept { return read_only_; }
    bool is_slice() const noexcept { return is_slice_; }
    const char *label() const noexcept { return label_; }
    uint64_t alignment() const noexcept { return uint64_t{1} << alignment_bits_; }

    /// Null unless its memory is a region's.
    RegionState *region() const noexcept { return is_in_region_ ? find_region() : nullptr; }
    /// The part of the device pool that is its region's. The buffer must be in one.
    Pool &region_part() const noexcept;
    /// For a root before it has a handle. Does nothing unless `part` is a region's.
    void note_region(Pool &part);
    /// The same, for one that has a block of a region.
    void note_block_of_region() noexcept { is_in_region_ = true; }

    /// Before it has a handle. Null is no label.
    void set_label(const char *label);

    /// For messages: `noun`, with the label if there is one.
    std::string describe(const char *noun = "the buffer") const;

    /// Checks that the buffer allows `access`.
    Use use(Access access) const {
        const Use whole = use(range_, access);
        return range_.empty() ? use_without_bytes(Access::read) : whole;
    }
    Use use(Range part, Access access) const {
        if (read_only_ && access == Access::write) [[unlikely]] {
            refuse_write();
        }
        return {&device(), work_,   part, access, is_view_ ? parent_.slot() : slot_holding(*this),
                label_,    region()};
    }

    /// Conflicts with all the work on its bytes, even if it is read-only.
    Use all_work() const noexcept { return {&device(), work_, range_, Access::write}; }

    /// Whether gpumem decides who can reach the memory: peers, and other processes.
    bool is_mapped_by_gpumem() const noexcept {
        return ownership_ == Ownership::pool || ownership_ == Ownership::received;
    }

    /// Where work is noted that was given the buffer but touches none of its bytes, as it is empty
    /// or has shrunk since. Such work is noted as a read, so it is not ordered, and waits are for a
    /// write. A root and its views have the same place.
    Use use_without_bytes(Access access) const noexcept;

    bool is_reachable_from(const Device &other) const {
        return &other == &device() || (is_mapped_by_gpumem() && context_memory_->has_peer(other));
    }

    /// Checks that work on that device can use the buffer.
    void require_reachable_from(const Device &other) const {
        if (&other != &device()) [[unlikely]] {
            require_peer(other);
        }
    }

    /// Opens the backing of a root to a peer that its pool has.
    void admit(const Device &peer) const;

    /// Waits for all the work on its bytes, then reports any fault.
    void wait(const Deadline &deadline) const;

    /// Before it has a handle. If this throws, `backing` is destroyed without being released.
    void set_backing(std::unique_ptr<Backing> backing);
    /// Its own, and not its root's. Null if it has none.
    const Backing *backing() const noexcept;

    /// `token` is dropped when the buffer and its slices are gone.
    void keep(std::shared_ptr<void> token);

    /// Whether code that gpumem cannot see has had the address of any of the memory.
    bool is_exposed() const noexcept { return ownership_ != Ownership::pool || root().is_exposed_; }
    void expose() const noexcept { root().is_exposed_.store(true, std::memory_order_relaxed); }

    // The rest is for resizing. A root owns memory, and a view holds a root.

    /// Hands its memory to a new root, unless it is a view already.
    void become_view();
    Buffer &root() const noexcept;
    bool is_only_view() const noexcept { return parent_.is_only_reference(); }
    void set_view(Range part) noexcept { range_ = part; }
    void view_instead(const Ref<Buffer> &root, Range part) noexcept;

    /// Lets waits cover the work that is on its bytes now, whatever a shrink leaves of them.
    void remember_work() const;

    /// Null unless this is a root that can grow where it is.
    GrowableMapping *growable_mapping() const noexcept;
    bool has_fixed_address() const noexcept;
    void fix_address();
    /// A root whose memory is hidden stands in the statistics as the range that its view has.
    void prepare_statistics_entry(Arena &arena);
    void count_as(Range range) noexcept;
    /// For a root that becomes a piece of a growable mapping. Only a block that the statistics
    /// count keeps its context alive, so `hold_context` must come before `hide`, which cannot fail.
    void hold_context();
    void hide() noexcept;
    /// Changes the size of a root's block where it lies, if there is room. `size` is not 0.
    bool resize_block(uint64_t size);

private:
    /// What few buffers have, kept apart so that a buffer fits in two cache lines.
    struct Extras;
    struct Finish {
        void operator()(Extras *extras) const noexcept;
    };

    void place(uint64_t size) noexcept {
        range_ = {allocation_.block->address, allocation_.block->address + size};
    }
    void note_without_bytes(const MarkSet &work) const;
    RegionState *find_region() const noexcept;
    Extras &extras();
    void release_memory() noexcept;

    [[noreturn]] void refuse_write() const;
    void require_peer(const Device &other) const;

    AnyRef parent_;
    ContextMemory *context_memory_;
    Range range_;
    PendingWork *work_ = &own_work_;
    MemoryKind kind_;
    Ownership ownership_ = Ownership::pool;
    bool read_only_ = false;
    bool is_slice_ = false;
    bool is_view_ = false;
    bool is_in_region_ = false;
    std::atomic<bool> is_exposed_{false};
    uint8_t alignment_bits_ = std::countr_zero(BlockHeap::granule);
    const char *label_ = "";

    // A view leaves these empty, but for a label, a token or a backing of its own.
    std::unique_ptr<Extras, Finish> extras_;
    Allocation allocation_;
    PendingWork own_work_;
};

} // namespace gpumem
